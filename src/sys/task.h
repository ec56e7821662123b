#pragma once

#include <exception>
#include <memory>
#include <string>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>

#include "sys/error.h"
#include "sys/time.h"

// Coroutines on one event loop. Every wait goes through `Event`, so deadlines and cancellation are written
// once, and Asio's operations are instantiated in this folder alone.
namespace paddock {

using Loop = boost::asio::io_context;

template <class T = void>
using Task = boost::asio::awaitable<T, Loop::executor_type>;

namespace sys {

// Thrown from the waits of a cancelled task. It is no std::exception, so error handlers let it pass.
struct Cancelled {};

// A condition variable for tasks: check the condition, wait, check again.
class Event {
 public:
  Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void notify();
  // False once the deadline has passed.
  Task<bool> wait(Deadline deadline);
  // Throws "timed out waiting for <what>" once the deadline has passed.
  Task<> wait_for(const char* what, Deadline deadline);
  // For teardown, which must finish also in a cancelled task.
  Task<> wait_uncancellable();

 private:
  struct Waiter;
  struct Waiters;
  std::unique_ptr<Waiters> waiters_;
};

Task<> sleep_until(Deadline deadline);
// Lets the loop's other work run.
Task<> yield();

// Owns background tasks. The owner awaits `stop` before destroying what they use; the destructor only
// cancels.
class TaskGroup {
 public:
  explicit TaskGroup(Loop& loop);
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  ~TaskGroup();

  // An error that escapes the task is logged.
  void spawn(Task<> task);
  // Final: tasks spawned later are cancelled too.
  void cancel();
  Task<> join();
  Task<> stop();
  std::size_t size() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Runs both until one ends, then stops the other. Rethrows the error of the first to end.
Task<> race(Task<> a, Task<> b);
// Runs them all at once, to their ends. The first error stops the rest, and is rethrown.
Task<> together(std::vector<Task<>> tasks);
Task<> together(Task<> a, Task<> b);

// Runs `task` to its end even if the caller is cancelled.
Task<> shield(Task<> task);
// Runs `task`, then `cleanup` however it ended. This stands in for co_await in a catch block.
Task<> finally(Task<> task, Task<> cleanup);

// The same, but `cleanup` runs only if `task` throws or is cancelled.
Task<> on_failure(Task<> task, Task<> cleanup);

// Runs the loop until `main` ends, and rethrows its error.
void run(Loop& loop, Task<> main);

}  // namespace sys
}  // namespace paddock
