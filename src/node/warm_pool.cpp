#include "node/warm_pool.h"

#include "node/resources.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

// A VMM cannot run at a low priority and get its priority back without privilege, so the refill stops
// outright for about as long as a create and a short command take.
constexpr Duration kRequestSpan = 25ms;
// So that constant requests do not starve it, each VM yields only so long, and less when none is left.
constexpr Duration kMostYielded = 1s;
constexpr Duration kMostYieldedWhenEmpty = 100ms;

constexpr Duration kHealthInterval = 5s;
constexpr Duration kLongestBackOff = 1min;

}  // namespace

WarmPool::WarmPool(Storage& storage, Templates& templates, std::string authority)
    : storage_(storage),
      host_(storage.host),
      templates_(templates),
      authority_(std::move(authority)),
      pins_(storage.repository.holds),
      tasks_(host_.loop) {}

Task<> WarmPool::stop() {
  co_await tasks_.stop();
  for (const auto& vm : ready_) co_await vm->destroy();
  ready_.clear();
}

std::unique_ptr<Vm> WarmPool::take(model::Size size) {
  const auto healthy = std::ranges::find_if(ready_, [](const auto& vm) { return !vm->failure(); });
  if (size != size_ || healthy == ready_.end()) return nullptr;
  std::unique_ptr<Vm> vm = std::move(*healthy);
  ready_.erase(healthy);
  taken_.notify();
  return vm;
}

void WarmPool::make_way() {
  busy_until_ = after(kRequestSpan);
  request_came_.notify();
}

Task<> WarmPool::keep_full() {
  for (Duration back_off = 1s;;) {
    try {
      const auto dead =
          std::ranges::find_if(ready_, [](const auto& vm) { return vm->failure().has_value(); });
      if (dead != ready_.end()) {
        const std::unique_ptr<Vm> vm = std::move(*dead);
        ready_.erase(dead);
        co_await vm->destroy();
      } else if (ready_.size() < host_.settings.pool_size) {
        co_await add_one();
        back_off = 1s;
      } else {
        co_await taken_.wait(after(kHealthInterval));
      }
      continue;
    } catch (const std::exception& error) {
      log::warning("cannot fill the warm pool: {}", error.what());
    }
    co_await sys::sleep_until(after(back_off));
    back_off = std::min(back_off * 2, kLongestBackOff);
  }
}

Task<> WarmPool::add_one() {
  time_yielded_ = {};
  co_await wait_for_quiet();
  require_headroom(host_.settings.machines_folder);
  auto vm = std::make_unique<Vm>(host_);
  co_await sys::on_failure(sys::race(prepare(*vm), hold_during_requests(*vm)), vm->destroy());
  vm->set_held(false);
  ready_.push_back(std::move(vm));
}

Task<> WarmPool::prepare(Vm& vm) {
  vm.plan_tap();
  co_await templates_.restore(vm, size_);
  co_await storage_.bulk.run([&] { storage_.pins.pin(vm.snapshot()->origin, pins_, false); });
  co_await vm.warm_up(vm.snapshot()->image, authority_);
  co_await vm.open_tap();
  co_await vm.pause(Vm::Link::kept);
}

Task<> WarmPool::hold_during_requests(Vm& vm) {
  for (;;) {
    co_await request_came_.wait(kUntilCancelled);
    vm.set_held(true);
    co_await wait_for_quiet();
    vm.set_held(false);
  }
}

Task<> WarmPool::wait_for_quiet() {
  for (Deadline now = Clock::now(); now < busy_until_;) {
    const Duration allowance = (ready_.empty() ? kMostYieldedWhenEmpty : kMostYielded) - time_yielded_;
    if (allowance <= 0s) co_return;
    co_await sys::sleep_until(std::min(busy_until_, now + allowance));
    time_yielded_ += Clock::now() - now;
    now = Clock::now();
  }
}

}  // namespace paddock::node
