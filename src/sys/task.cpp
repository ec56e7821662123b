#include "sys/task.h"

#include <list>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/intrusive/list.hpp>

#include "sys/log.h"

namespace paddock::sys {
namespace {

namespace asio = boost::asio;
namespace intrusive = boost::intrusive;

constexpr asio::use_awaitable_t<Loop::executor_type> kAwait;

Task<> run_in_group(Task<> task) {
  co_await asio::this_coro::throw_if_cancelled(false);  // `Event::wait` throws `Cancelled` instead.
  co_await yield();                                     // A task never starts inside `spawn`.
  try {
    co_await std::move(task);
  } catch (const std::exception& error) {
    log::error("a background task failed: {}", error.what());
  }
}

struct Outcome {
  bool decided = false;
  std::exception_ptr error;
  Event event;
};

Task<> record(Task<> task, Outcome& outcome) {
  std::exception_ptr error;
  try {
    co_await std::move(task);
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  if (!std::exchange(outcome.decided, true)) outcome.error = error;
  outcome.event.notify();
}

// Decides `outcome` if it fails or is the last.
Task<> record_among(Task<> task, Outcome& outcome, std::size_t& unfinished) {
  try {
    co_await std::move(task);
  } catch (const std::exception&) {
    if (!outcome.error) outcome.error = std::current_exception();
  }
  outcome.decided = --unfinished == 0 || outcome.error;
  if (outcome.decided) outcome.event.notify();
}

Task<> await_outcome(Outcome& outcome) {
  while (!outcome.decided) co_await outcome.event.wait(kUntilCancelled);
  if (outcome.error) std::rethrow_exception(outcome.error);
}

Task<> await_then_stop(Outcome& outcome, TaskGroup& group) {
  std::exception_ptr error;
  try {
    co_await await_outcome(outcome);
  } catch (...) {
    error = std::current_exception();
  }
  co_await group.stop();
  if (error) std::rethrow_exception(error);
}

Task<> run_then(Task<> task, Task<> cleanup, bool also_after_success) {
  std::exception_ptr error;
  try {
    co_await std::move(task);
  } catch (...) {
    error = std::current_exception();
  }
  if (error || also_after_success) co_await shield(std::move(cleanup));
  if (error) std::rethrow_exception(error);
}

}  // namespace

struct Event::Waiter : intrusive::list_base_hook<intrusive::link_mode<intrusive::auto_unlink>> {
  Waiter(const Loop::executor_type& executor, Deadline deadline) : timer(executor, deadline) {}
  asio::steady_timer::rebind_executor<Loop::executor_type>::other timer;
};

struct Event::Waiters : intrusive::list<Waiter, intrusive::constant_time_size<false>> {};

Event::Event() : waiters_(std::make_unique<Waiters>()) {}
Event::~Event() = default;

void Event::notify() {
  waiters_->clear_and_dispose([](Waiter* waiter) { waiter->timer.cancel(); });
}

Task<bool> Event::wait(Deadline deadline) {
  const auto cancellation = co_await asio::this_coro::cancellation_state;
  if (cancellation.cancelled() != asio::cancellation_type::none) throw Cancelled();
  if (deadline <= Clock::now()) co_return false;

  const auto executor = co_await asio::this_coro::executor;
  Waiter waiter(executor, deadline);
  waiters_->push_back(waiter);
  boost::system::error_code ignored;
  co_await waiter.timer.async_wait(asio::redirect_error(kAwait, ignored));
  if (cancellation.cancelled() != asio::cancellation_type::none) throw Cancelled();
  co_return !waiter.is_linked();
}

Task<> Event::wait_for(const char* what, Deadline deadline) {
  const bool notified = co_await wait(deadline);
  if (!notified) throw Error(ErrorKind::timed_out, "timed out waiting for {}", what);
}

Task<> Event::wait_uncancellable() {
  const auto executor = co_await asio::this_coro::executor;
  Waiter waiter(executor, Deadline::max());
  waiters_->push_back(waiter);
  boost::system::error_code ignored;
  auto token = asio::bind_cancellation_slot(asio::cancellation_slot(), asio::redirect_error(kAwait, ignored));
  co_await waiter.timer.async_wait(token);
}

Task<> sleep_until(Deadline deadline) {
  Event never;
  co_await never.wait(deadline);
}

Task<> yield() {
  const auto executor = co_await asio::this_coro::executor;
  co_await asio::post(executor, kAwait);
  const auto cancellation = co_await asio::this_coro::cancellation_state;
  if (cancellation.cancelled() != asio::cancellation_type::none) throw Cancelled();
}

struct TaskGroup::State {
  explicit State(Loop& owner) : loop(owner) {}
  Loop& loop;
  std::list<asio::cancellation_signal> tasks;
  bool cancelled = false;
  Event emptied;
};

TaskGroup::TaskGroup(Loop& loop) : state_(std::make_shared<State>(loop)) {}
TaskGroup::~TaskGroup() { cancel(); }

void TaskGroup::spawn(Task<> task) {
  if (state_->cancelled) return;
  const auto signal = state_->tasks.emplace(state_->tasks.end());
  // The signal must outlive Asio's use of it, which lasts until the completion handler returns.
  auto on_end = [state = state_, signal](const std::exception_ptr&) {
    asio::post(state->loop, [state, signal] {
      state->tasks.erase(signal);
      if (state->tasks.empty()) state->emptied.notify();
    });
  };
  asio::co_spawn(state_->loop.get_executor(), run_in_group(std::move(task)),
                 asio::bind_cancellation_slot(signal->slot(), std::move(on_end)));
}

void TaskGroup::cancel() {
  if (std::exchange(state_->cancelled, true)) return;
  for (auto& signal : state_->tasks) signal.emit(asio::cancellation_type::terminal);
}

Task<> TaskGroup::join() {
  const auto state = state_;
  while (!state->tasks.empty()) co_await state->emptied.wait_uncancellable();
}

Task<> TaskGroup::stop() {
  cancel();
  co_await join();
}

std::size_t TaskGroup::size() const { return state_->tasks.size(); }

Task<> race(Task<> a, Task<> b) {
  const auto executor = co_await asio::this_coro::executor;
  Outcome outcome;
  TaskGroup group(executor.context());
  group.spawn(record(std::move(a), outcome));
  group.spawn(record(std::move(b), outcome));
  co_await await_then_stop(outcome, group);
}

Task<> together(std::vector<Task<>> tasks) {
  const auto executor = co_await asio::this_coro::executor;
  Outcome outcome{.decided = tasks.empty()};
  std::size_t unfinished = tasks.size();
  TaskGroup group(executor.context());
  for (Task<>& task : tasks) group.spawn(record_among(std::move(task), outcome, unfinished));
  co_await await_then_stop(outcome, group);
}

Task<> together(Task<> a, Task<> b) {
  std::vector<Task<>> both;
  both.push_back(std::move(a));
  both.push_back(std::move(b));
  return together(std::move(both));
}

Task<> shield(Task<> task) {
  const auto executor = co_await asio::this_coro::executor;
  Outcome outcome;
  TaskGroup group(executor.context());
  group.spawn(record(std::move(task), outcome));
  co_await group.join();
  if (outcome.error) std::rethrow_exception(outcome.error);
}

Task<> finally(Task<> task, Task<> cleanup) { return run_then(std::move(task), std::move(cleanup), true); }
Task<> on_failure(Task<> task, Task<> cleanup) {
  return run_then(std::move(task), std::move(cleanup), false);
}

void run(Loop& loop, Task<> main) {
  Outcome outcome;
  TaskGroup group(loop);
  loop.restart();
  group.spawn(record(std::move(main), outcome));
  while (group.size() > 0) loop.run_one();
  if (outcome.error) std::rethrow_exception(outcome.error);
}

}  // namespace paddock::sys
