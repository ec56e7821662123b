#include "control/egress_log.h"

#include "sys/log.h"

namespace paddock::control {
namespace {

// Of each verdict, so that no flood of allowed requests pushes a denial out.
constexpr std::int64_t kEntriesKept = 100'000;
constexpr std::size_t kTrimEvery = 5000;
constexpr std::size_t kMaxUntrimmed = 100'000;

}  // namespace

Task<> EgressLog::start() {
  last_seq_ = co_await store_.last_egress_seq();
  tasks_.spawn(follow());
  tasks_.spawn(purge_periodically());
}

Task<> EgressLog::stop() {
  co_await tasks_.stop();
  co_await node_.settle_egress(std::nullopt);
  co_await store_arrivals();
}

Task<std::vector<model::EgressEntry>> EgressLog::read(const store::EgressQuery& query, Deadline deadline) {
  co_await node_.settle_egress(query.tenant);
  co_await store_arrivals();
  for (;;) {
    const std::int64_t seen = last_seq_;
    std::vector<model::EgressEntry> entries = co_await store_.list_egress(query);
    if (!entries.empty() || Clock::now() >= deadline) co_return entries;
    if (seen == last_seq_) co_await grew_.wait(deadline);
    co_await sys::sleep_until(std::min(deadline, after(50ms)));  // The news may be another tenant's.
  }
}

Task<> EgressLog::follow() {
  for (;;) {
    if (!is_behind_) co_await node_.wait_for_egress_log();
    co_await store_arrivals();
    if (is_behind_) co_await sys::sleep_until(after(1s));
  }
}

Task<> EgressLog::store_arrivals() {
  const auto turn = co_await writer_.lock("", kUntilCancelled);
  // What could not be stored is tried again, while the node holds and then counts what follows it.
  if (!is_behind_) {
    model::EgressEntries arrived = co_await node_.take_egress_log();
    if (arrived.empty()) co_return;
    if (untrimmed_.size() > kMaxUntrimmed)
      std::erase_if(untrimmed_, [](const auto& item) { return item.second < kTrimEvery / 10; });
    for (auto& [tenant, entries] : arrived) {
      for (model::EgressEntry& entry : entries) {
        entry.seq = last_seq_ = std::max(last_seq_ + 1, sys::now().time_since_epoch().count());
        unstored_.add(tenant, entry);
        if (++untrimmed_[{tenant, entry.sandbox_id}] % kTrimEvery == 0)
          unstored_.trim_egress(tenant, entry.sandbox_id, kEntriesKept);
      }
    }
  }
  try {
    co_await store_.commit(unstored_, store::Durability::process);
    unstored_ = {};
    is_behind_ = false;
    grew_.notify();
  } catch (const Error& error) {
    if (!std::exchange(is_behind_, true)) log::error("cannot store the egress log yet: {}", error.what());
  }
}

Task<> EgressLog::purge_periodically() {
  for (;;) {
    co_await sys::sleep_until(after(5s));
    store::Changes changes;
    changes.purge_egress(std::chrono::floor<Time::duration>(sys::now() - retention_));
    try {
      co_await store_.commit(std::move(changes), store::Durability::process);
    } catch (const Error& error) {
      log::error("cannot shorten the egress log: {}", error.what());
    }
  }
}

}  // namespace paddock::control
