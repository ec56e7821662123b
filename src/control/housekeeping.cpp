#include "control/housekeeping.h"

#include "sys/log.h"

namespace paddock::control {
namespace {

constexpr Duration kExpiryInterval = 5s;
// Time for an operation that has just ended to let go of what it held.
constexpr Duration kCollectionDelay = 200ms;
constexpr Duration kCollectionInterval = 1h;
constexpr std::size_t kLargestShown = 20;
constexpr std::int64_t kUsageBatch = 200;

}  // namespace

void Housekeeping::start() {
  tasks_.spawn(collect_on_demand());
  tasks_.spawn(expire_periodically());
}

void Housekeeping::collect_soon() {
  collection_wanted_ = true;
  wanted_.notify();
}

Task<model::StorageSurvey> Housekeeping::survey(model::Removal removal) {
  const auto turn = co_await surveys_.lock("", after(30min));
  const model::Node::NeedsReader read_needs = [this] { return store_.all_needs(); };
  co_return co_await node_.survey(read_needs, removal);
}

Task<> Housekeeping::collect_on_demand() {
  for (Duration rest = kCollectionDelay;;) {
    if (!collection_wanted_) co_await wanted_.wait(after(kCollectionInterval));
    co_await sys::sleep_until(after(rest));
    collection_wanted_ = false;
    const Deadline began = Clock::now();
    try {
      co_await survey(model::Removal::garbage);
    } catch (const std::exception& error) {
      log::error("cannot collect garbage: {}", error.what());
    }
    // It reads every manifest, so it gets no more than a tenth of the time.
    rest = std::max(kCollectionDelay, 9 * (Clock::now() - began));
  }
}

Task<> Housekeeping::expire_periodically() {
  const auto ago = [](Duration span) { return std::chrono::floor<Time::duration>(sys::now() - span); };
  for (const Expiry& expiry = settings_.expiry;;) {
    co_await sys::sleep_until(after(kExpiryInterval));
    store::Changes changes;
    // A repeated request is answered with its operation for a day.
    changes.purge(sys::now(), ago(std::max<Duration>(expiry.logs, 24h))).purge_events(ago(expiry.logs));
    co_await operations_.commit_persistently(std::move(changes));
    if (!expiry.snapshots) continue;
    store::Changes expired;
    expired.purge_snapshots(ago(*expiry.snapshots));
    try {
      const bool found_any = co_await store_.try_commit(std::move(expired), store::Durability::disk);
      if (found_any) collect_soon();
    } catch (const Error& error) {
      log::error("cannot remove the snapshots that have expired: {}", error.what());
    }
  }
}

Task<Usage> Housekeeping::usage(const std::string& tenant) {
  Usage usage;
  usage.survey = co_await survey(model::Removal::nothing);
  const std::uint64_t database_bytes = co_await store_.size();
  usage.survey.use[model::StorageKind::database].add(database_bytes);

  const auto total = [](const SandboxUsage& one) { return one.disk_bytes + one.saved_bytes; };
  for (store::Position position;;) {
    const std::vector<model::Sandbox> batch = co_await store_.list_sandboxes(tenant, position, kUsageBatch);
    if (batch.empty()) co_return usage;
    for (const model::Sandbox& sandbox : batch) {
      usage.largest.push_back({sandbox.id, sandbox.state,
                               usage.survey.machine_bytes[sandbox.placement.machine_id],
                               sandbox.saved ? sandbox.saved->size_bytes : 0});
    }
    std::ranges::sort(usage.largest, std::greater(), total);
    usage.largest.resize(std::min(usage.largest.size(), kLargestShown));
    position = {batch.back().created_at, batch.back().id};
  }
}

Task<std::map<std::string, std::uint64_t>> Housekeeping::measure_machines() {
  model::StorageSurvey found = co_await survey(model::Removal::nothing);
  co_return std::move(found.machine_bytes);
}

Task<std::vector<model::Reclaimable>> Housekeeping::prune(bool dry_run) {
  const model::Removal removal = dry_run ? model::Removal::nothing : model::Removal::everything;
  model::StorageSurvey found = co_await survey(removal);
  co_return std::move(found.reclaimable);
}

}  // namespace paddock::control
