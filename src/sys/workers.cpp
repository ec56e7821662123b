#include "sys/workers.h"

#include <atomic>
#include <mutex>
#include <thread>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace paddock::sys {

namespace {

thread_local const std::atomic<bool>* job_cancelled = nullptr;
thread_local bool in_parallel_work = false;

}  // namespace

Workers::Workers(std::size_t threads) : threads_(std::make_unique<boost::asio::thread_pool>(threads)) {}
Workers::~Workers() = default;

struct Workers::Outcome {
  Event done;
  bool is_done = false;
  std::atomic<bool> cancelled = false;
  std::exception_ptr error;
};

std::shared_ptr<Workers::Outcome> Workers::start(std::function<void()> job, const Loop::executor_type& loop) {
  auto outcome = std::make_shared<Outcome>();
  boost::asio::post(*threads_, [job = std::move(job), outcome, loop]() mutable {
    job_cancelled = &outcome->cancelled;
    try {
      job();
    } catch (...) {
      outcome->error = std::current_exception();
    }
    boost::asio::post(loop, [outcome = std::move(outcome)] {
      outcome->is_done = true;
      outcome->done.notify();
    });
  });
  return outcome;
}

Task<> Workers::run_erased(std::function<void()> job) {
  const auto loop = co_await boost::asio::this_coro::executor;
  const auto outcome = start(std::move(job), loop);
  try {
    co_await outcome->done.wait(kUntilCancelled);
  } catch (const Cancelled&) {
    outcome->cancelled = true;  // The task's next wait throws again.
  }
  if (!outcome->is_done) co_await outcome->done.wait_uncancellable();
  if (outcome->error) std::rethrow_exception(outcome->error);
}

Task<> Workers::run_abandonable(std::function<void()> job) {
  const auto loop = co_await boost::asio::this_coro::executor;
  const auto outcome = start(std::move(job), loop);
  co_await outcome->done.wait(kUntilCancelled);
  if (outcome->error) std::rethrow_exception(outcome->error);
}

void Workers::let_go(std::shared_ptr<const void> thing) {
  boost::asio::post(*threads_, [thing = std::move(thing)]() mutable { thing.reset(); });
}

void throw_if_cancelled() {
  if (job_cancelled != nullptr && *job_cancelled) throw Cancelled();
}

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  static const std::size_t kMostThreads = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  std::atomic<std::size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr error;
  const auto take_turns = [&, cancelled = job_cancelled] {
    job_cancelled = cancelled;
    const bool was_in_parallel_work = std::exchange(in_parallel_work, true);
    try {
      for (std::size_t index = next++; index < count; index = next++) {
        throw_if_cancelled();
        work(index);
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { error = std::current_exception(); });
    }
    in_parallel_work = was_in_parallel_work;
  };
  {
    std::vector<std::jthread> helpers;
    while (!in_parallel_work && helpers.size() + 1 < std::min(count, kMostThreads))
      helpers.emplace_back(take_turns);
    take_turns();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace paddock::sys
