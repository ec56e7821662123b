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

  // Waits for the job even when cancelled, so the job may use the caller's locals by reference.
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

 private:
  struct Outcome;
  std::shared_ptr<Outcome> start(std::function<void()> job, const Loop::executor_type& loop);
  Task<> run_erased(std::function<void()> job);

  std::unique_ptr<boost::asio::thread_pool> threads_;
};

}  // namespace paddock::sys
