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
// One create is no sign of another.
constexpr std::size_t kLeastDemand = 2;
constexpr std::size_t kMostDemandKept = 1024;

Task<> discard_pooled(std::deque<std::unique_ptr<Vm>>& vms, std::deque<std::unique_ptr<Vm>>::iterator which) {
  const std::unique_ptr<Vm> vm = std::move(*which);
  vms.erase(which);
  co_await sys::shield(vm->destroy());
}

}  // namespace

WarmPool::WarmPool(Storage& storage, Templates& templates, std::string authority)
    : storage_(storage),
      host_(storage.host),
      templates_(templates),
      authority_(std::move(authority)),
      budget_mib_(host_.settings.pool_memory_mib.value_or(host_memory_mib() / 2)),
      tasks_(host_.loop) {}

void WarmPool::start() { shelf_for({}); }

Task<> WarmPool::stop() {
  co_await tasks_.stop();
  for (auto& [shape, shelf] : shelves_) {
    while (!shelf.ready.empty()) co_await discard_pooled(shelf.ready, shelf.ready.begin());
  }
}

WarmPool::Shelf& WarmPool::shelf_for(const model::Shape& shape) {
  const auto [found, is_new] = shelves_.try_emplace(shape);
  Shelf& shelf = found->second;
  if (is_new) {
    shelf.shape = shape;
    shelf.pins = storage_.new_hold();
    tasks_.spawn(keep_stocked(shelf));
  }
  shelf.changed.notify();
  return shelf;
}

std::unique_ptr<Vm> WarmPool::take(const model::Shape& shape) {
  Shelf& shelf = shelf_for(shape);
  shelf.demand.push_back(Clock::now());
  if (shelf.demand.size() > kMostDemandKept) shelf.demand.pop_front();
  const auto healthy = std::ranges::find_if(shelf.ready, [](const auto& vm) { return !vm->failure(); });
  if (healthy == shelf.ready.end()) return nullptr;
  std::unique_ptr<Vm> vm = std::move(*healthy);
  shelf.ready.erase(healthy);
  return vm;
}

std::size_t WarmPool::ready(const model::Shape& shape) const {
  const auto found = shelves_.find(shape);
  return found == shelves_.end() ? 0 : found->second.ready.size();
}

void WarmPool::set_targets(const std::vector<model::PoolTarget>& targets) {
  for (auto& [shape, shelf] : shelves_) {
    if (std::exchange(shelf.target, std::nullopt)) shelf.changed.notify();
  }
  for (const model::PoolTarget& target : targets) {
    std::optional<model::PoolTarget>& both = shelf_for(target.shape).target;
    if (!both) both = target;
    both->min_ready = std::max(both->min_ready, target.min_ready);
    both->max_ready = std::max(both->max_ready, target.max_ready);
  }
}

void WarmPool::forget(const std::string& image) {
  for (auto& [shape, shelf] : shelves_) {
    if (shape.source.image != image) continue;
    shelf.demand.clear();
    shelf.changed.notify();
  }
}

void WarmPool::make_way() {
  busy_until_ = after(kRequestSpan);
  request_came_.notify();
}

std::size_t WarmPool::wanted_on(Shelf& shelf) const {
  const Settings& settings = host_.settings;
  while (!shelf.demand.empty() && shelf.demand.front() + settings.pool_demand_span < Clock::now())
    shelf.demand.pop_front();
  const std::size_t demand = shelf.demand.size() >= kLeastDemand ? shelf.demand.size() : 0;
  const std::size_t wanted = shelf.target
                                 ? std::clamp(demand, shelf.target->min_ready, shelf.target->max_ready)
                                 : std::min(demand, settings.pool_size);
  // Every tenant has the usual shape, so none may take from it.
  return shelf.shape == model::Shape() ? std::max(wanted, settings.pool_size) : wanted;
}

Task<> WarmPool::keep_stocked(Shelf& shelf) {
  for (Duration back_off = 1s;;) {
    try {
      const bool has_changed = co_await adjust(shelf);
      back_off = 1s;
      if (has_changed) continue;
      if (wanted_on(shelf) == 0 && shelf.ready.empty() && shelf.demand.empty() && !shelf.target) break;
      co_await shelf.changed.wait(after(std::min(kHealthInterval, host_.settings.pool_demand_span)));
      continue;
    } catch (const std::exception& error) {
      log::warning("cannot fill the warm pool: {}", error.what());
    }
    co_await sys::sleep_until(after(back_off));
    back_off = std::min(back_off * 2, kLongestBackOff);
  }
  shelves_.erase(model::Shape(shelf.shape));
}

Task<bool> WarmPool::adjust(Shelf& shelf) {
  auto surplus = std::ranges::find_if(shelf.ready, [](const auto& vm) { return vm->failure().has_value(); });
  if (surplus == shelf.ready.end() && shelf.ready.size() > wanted_on(shelf)) surplus = shelf.ready.begin();
  if (surplus != shelf.ready.end()) {
    co_await discard_pooled(shelf.ready, surplus);
    co_return true;
  }
  if (shelf.ready.size() == wanted_on(shelf)) co_return false;
  const bool has_room = co_await make_room_on(shelf);
  if (!has_room) co_return false;
  shelf.is_filling = true;
  const std::shared_ptr<void> until_done(nullptr, [&shelf](void*) { shelf.is_filling = false; });
  co_await sys::race(add_one(shelf), wait_until_unwanted(shelf));
  co_return true;
}

Task<> WarmPool::wait_until_unwanted(Shelf& shelf) {
  while (wanted_on(shelf) > 0) co_await shelf.changed.wait(after(kHealthInterval));
}

// Takes from shelves that would still have more than this one, and only if that is enough.
Task<bool> WarmPool::make_room_on(const Shelf& shelf) {
  for (const std::size_t fair = shelf.ready.size() + 1;;) {
    std::uint64_t needed = 0;
    std::uint64_t spare = 0;
    Shelf* fullest = nullptr;
    for (auto& [shape, other] : shelves_) {
      const std::size_t exempt = shape == model::Shape() ? host_.settings.pool_size : 0;
      if (&other == &shelf && fair <= exempt) co_return true;
      const std::size_t count = other.ready.size() + (other.is_filling || &other == &shelf ? 1 : 0);
      needed += (count - std::min(count, exempt)) * shape.size.memory_mib;
      if (other.ready.size() <= fair + exempt) continue;
      spare += (other.ready.size() - fair - exempt) * shape.size.memory_mib;
      if (fullest == nullptr || other.ready.size() > fullest->ready.size()) fullest = &other;
    }
    if (needed <= budget_mib_) co_return true;
    if (fullest == nullptr || needed - spare > budget_mib_) co_return false;
    co_await discard_pooled(fullest->ready, fullest->ready.begin());
  }
}

Task<> WarmPool::add_one(Shelf& shelf) {
  const auto snapshot = co_await templates_.get(shelf.shape);  // That may take minutes, and so takes no turn.
  const sys::Semaphore::Permit turn = co_await refill_turn_.acquire(1, kUntilCancelled);
  time_yielded_ = {};
  co_await wait_for_quiet(shelf);
  require_headroom(host_.settings.machines_folder);
  auto vm = std::make_unique<Vm>(host_);
  co_await sys::on_failure(sys::race(prepare(shelf, *vm), hold_during_requests(shelf, *vm)), vm->destroy());
  vm->set_held(false);
  shelf.ready.push_back(std::move(vm));
}

Task<> WarmPool::prepare(Shelf& shelf, Vm& vm) {
  vm.plan_tap();
  co_await templates_.restore(vm, shelf.shape);
  co_await storage_.bulk.run([&] { storage_.pins.pin(vm.snapshot()->origin, *shelf.pins, false); });
  co_await vm.warm_up(vm.snapshot()->image, authority_);
  co_await vm.open_tap();
  co_await vm.pause(Vm::Link::kept);
}

Task<> WarmPool::hold_during_requests(const Shelf& shelf, Vm& vm) {
  for (;;) {
    co_await request_came_.wait(kUntilCancelled);
    vm.set_held(true);
    co_await wait_for_quiet(shelf);
    vm.set_held(false);
  }
}

Task<> WarmPool::wait_for_quiet(const Shelf& shelf) {
  for (Deadline now = Clock::now(); now < busy_until_;) {
    const Duration allowance = (shelf.ready.empty() ? kMostYieldedWhenEmpty : kMostYielded) - time_yielded_;
    if (allowance <= 0s) co_return;
    co_await sys::sleep_until(std::min(busy_until_, now + allowance));
    time_yielded_ += Clock::now() - now;
    now = Clock::now();
  }
}

}  // namespace paddock::node
