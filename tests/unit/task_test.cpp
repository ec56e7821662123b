#include <thread>

#include "support.h"
#include "sys/semaphore.h"
#include "sys/workers.h"

namespace paddock::test {
namespace {

Task<> note(std::string& log, const char* word) {
  co_await sys::yield();
  log += word;
}

Task<> wait_for_ever() { co_await sys::sleep_until(kUntilCancelled); }

Task<> fail_soon() {
  co_await sys::sleep_until(after(1ms));
  throw Error(ErrorKind::internal, "failed");
}

TEST(Tasks, ARaceStopsTheLoserAndLetsItCleanUpBeforeItThrows) {
  Loop loop;
  std::string log;
  Task<> race = sys::race(sys::finally(wait_for_ever(), note(log, "cleaned")), fail_soon());
  EXPECT_EQ(error_of([&] { sys::run(loop, std::move(race)); }), "failed");
  EXPECT_EQ(log, "cleaned");
}

TEST(Tasks, AStopThatIsNeverAwaitedCancelsNothing) {
  Loop loop;
  std::string log;
  sys::TaskGroup group(loop);
  group.spawn(note(log, "ran"));
  const Task<> later = group.stop();
  sys::run(loop, group.join());
  EXPECT_EQ(log, "ran");
}

TEST(Tasks, ACancelledCallerStillWaitsForItsWorker) {
  Loop loop;
  sys::Workers workers(1);
  bool finished = false;
  const auto job = [&] {
    std::this_thread::sleep_for(30ms);
    finished = true;
  };
  sys::run(loop, sys::race(workers.run(job), sys::sleep_until(after(5ms))));
  EXPECT_TRUE(finished);
}

struct Claims {
  sys::Semaphore semaphore{10};
  std::vector<std::size_t> granted;
  std::vector<sys::Semaphore::Permit> held;
};

Task<> claim(Claims& claims, std::size_t number, std::uint64_t amount) {
  claims.held.push_back(co_await claims.semaphore.acquire(amount, kUntilCancelled));
  claims.granted.push_back(number);
}

TEST(Semaphore, GrantsInOrderAndNeverTooMuch) {
  expect_always([] {
    Loop loop;
    Claims claims;
    sys::TaskGroup group(loop);
    const auto run_ready = [&] {
      loop.restart();
      loop.poll();
    };
    std::size_t asked = 0;
    for (std::size_t step = pick(0, 40); step > 0 || !claims.held.empty(); step -= step > 0 ? 1 : 0) {
      if (step > 0 && (claims.held.empty() || pick(0, 1) == 0)) {
        group.spawn(claim(claims, asked++, pick(1, 10)));
      } else {
        claims.held.erase(claims.held.begin() + static_cast<long>(pick(0, claims.held.size() - 1)));
      }
      run_ready();
      RC_ASSERT(claims.semaphore.used() <= 10U);
    }
    RC_ASSERT(claims.granted.size() == asked);
    RC_ASSERT(std::ranges::is_sorted(claims.granted));
    RC_ASSERT(claims.semaphore.used() == 0U);
  });
}

}  // namespace
}  // namespace paddock::test
