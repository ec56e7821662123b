#include "sys/workers.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace paddock::sys {

Workers::Workers(std::size_t threads) : threads_(std::make_unique<boost::asio::thread_pool>(threads)) {}
Workers::~Workers() = default;

struct Workers::Outcome {
  Event done;
  std::exception_ptr error;
};

std::shared_ptr<Workers::Outcome> Workers::start(std::function<void()> job, const Loop::executor_type& loop) {
  auto outcome = std::make_shared<Outcome>();
  boost::asio::post(*threads_, [job = std::move(job), outcome, loop]() mutable {
    try {
      job();
    } catch (...) {
      outcome->error = std::current_exception();
    }
    boost::asio::post(loop, [outcome = std::move(outcome)] { outcome->done.notify(); });
  });
  return outcome;
}

Task<> Workers::run_erased(std::function<void()> job) {
  const auto loop = co_await boost::asio::this_coro::executor;
  const auto outcome = start(std::move(job), loop);
  co_await outcome->done.wait_uncancellable();
  if (outcome->error) std::rethrow_exception(outcome->error);
}

Task<> Workers::run_abandonable(std::function<void()> job) {
  const auto loop = co_await boost::asio::this_coro::executor;
  const auto outcome = start(std::move(job), loop);
  co_await outcome->done.wait(kUntilCancelled);
  if (outcome->error) std::rethrow_exception(outcome->error);
}

}  // namespace paddock::sys
