#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "sys/task.h"

namespace boost::asio {
class thread_pool;
}

namespace paddock::sys {

// Threads for blocking work. They live as long as this object.
class Workers {
 public:
  explicit Workers(std::size_t threads);
  ~Workers();

  // Waits for the job even when cancelled, so the job may use the caller's locals by reference. A long job
  // ends early by `throw_if_cancelled`.
  template <class Job, class Result = std::invoke_result_t<Job>>
  Task<Result> run(Job job) {
    if constexpr (std::is_void_v<Result>) {
      co_await run_erased(std::ref(job));
    } else {
      std::optional<Result> result;
      auto keep_result = [&] { result.emplace(job()); };
      co_await run_erased(std::ref(keep_result));
      co_return std::move(result).value();
    }
  }

  // Stops waiting when cancelled, so the job must own all that it uses.
  Task<> run_abandonable(std::function<void()> job);

  // Drops the pointer on a thread, and does not wait.
  void let_go(std::shared_ptr<const void> thing);

 private:
  struct Outcome;
  std::shared_ptr<Outcome> start(std::function<void()> job, const Loop::executor_type& loop);
  Task<> run_erased(std::function<void()> job);

  std::unique_ptr<boost::asio::thread_pool> threads_;
};

// In a worker's job: throws `Cancelled` if the task that waits for it has been.
void throw_if_cancelled();

// Calls `work` with each number below `count`, on several cores, and blocks. It stops at the first error or
// when cancelled. Called from such work, it starts no more threads.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace paddock::sys
