#include "control/audit_trail.h"

#include "sys/log.h"

namespace paddock::control {
namespace {

constexpr Duration kAuditDelay = 200ms;
// Other commits wait for no more than one batch or one scan.
constexpr std::size_t kAuditBatch = 100;
constexpr std::int64_t kAuditScan = 1000;
constexpr int kScansForAPage = 50;
constexpr std::size_t kMaxPendingEntries = 50'000;
constexpr std::size_t kMaxTargetBytes = 512;
constexpr std::size_t kMaxFloods = 10'000;
constexpr Duration kTidyInterval = 5s;
constexpr Duration kSummaryInterval = 1min;

std::string safe_target(const std::string& text) {
  // Somebody has given a key or a token in place of its id.
  if (text.starts_with("e2b_") || text.starts_with("dpt_")) return text.substr(0, 4) + "...";
  const bool is_plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
  if (text.size() <= kMaxTargetBytes && (is_plain || sys::is_utf8(text))) return text;
  return sys::quote(text, kMaxTargetBytes);
}

}  // namespace

Task<> AuditTrail::start() {
  last_seq_ = co_await store::last_audit_seq(store_);
  tasks_.spawn(store_continually());
  tasks_.spawn(tidy_periodically());
}

Task<> AuditTrail::stop() {
  co_await tasks_.stop();
  enqueue_summaries();
  co_await store_pending();
}

void AuditTrail::record(model::AuditEntry entry) {
  entry.at = sys::now();
  for (auto& [name, value] : entry.targets) value = safe_target(value);
  if (entry.status != 401 && entry.status != 429) return enqueue(std::move(entry));

  Flood& flood = floods_[{entry.key_id.value_or(""), entry.status}];
  if (flood.entries.try_take()) {
    enqueue(std::move(entry));
  } else if (flood.summary) {
    ++flood.summary->count;
  } else {
    flood.summary = std::move(entry);
  }
}

void AuditTrail::enqueue(model::AuditEntry entry) {
  if (pending_.size() >= kMaxPendingEntries) {
    lost_ += entry.count;
    return;
  }
  entry.seq = last_seq_ = std::max(last_seq_ + 1, entry.at.time_since_epoch().count());
  pending_.push_back(std::move(entry));
  arrived_.notify();
}

void AuditTrail::enqueue_summaries() {
  for (auto& [sender, flood] : floods_) {
    if (flood.summary) enqueue(*std::exchange(flood.summary, std::nullopt));
  }
  if (floods_.size() > kMaxFloods) floods_.clear();
}

Task<> AuditTrail::store_pending() {
  const auto turn = co_await writer_.lock("", kUntilCancelled);
  try {
    for (std::size_t left = pending_.size(); left > 0;) {
      const std::size_t count = std::min(left, kAuditBatch);
      store::Changes changes;
      for (std::size_t i = 0; i < count; ++i) store::add_audit_entry(changes, pending_[i]);
      co_await store_.commit(std::move(changes), store::Durability::process);
      pending_.erase(pending_.begin(), pending_.begin() + static_cast<std::ptrdiff_t>(count));
      left -= count;
    }
    is_behind_ = false;
    if (lost_ > 0) log::error("{} requests are missing from the audit trail", std::exchange(lost_, 0));
  } catch (const Error& error) {
    if (!std::exchange(is_behind_, true)) log::error("cannot store the audit trail yet: {}", error.what());
  }
}

Task<> AuditTrail::store_continually() {
  for (;;) {
    while (pending_.empty()) co_await arrived_.wait(kUntilCancelled);
    const Duration delay = is_behind_ ? 1s : kAuditDelay;
    co_await sys::sleep_until(after(delay));
    co_await store_pending();
  }
}

Task<> AuditTrail::tidy_periodically() {
  for (Deadline summaries_due = after(kSummaryInterval);;) {
    co_await sys::sleep_until(after(kTidyInterval));
    if (Clock::now() >= summaries_due) {
      enqueue_summaries();
      summaries_due = after(kSummaryInterval);
    }
    store::Changes changes;
    store::purge_audit(changes, std::chrono::floor<Time::duration>(sys::now() - retention_));
    try {
      for (bool found_any = true; found_any;)
        found_any = co_await store_.try_commit(changes, store::Durability::process);
    } catch (const Error& error) {
      log::error("cannot shorten the audit trail: {}", error.what());
    }
  }
}

Task<AuditPage> AuditTrail::read(store::AuditQuery query, std::size_t limit) {
  enqueue_summaries();
  co_await store_pending();
  AuditPage page;
  for (int scans = 0; scans < kScansForAPage; ++scans) {
    const std::vector<store::AuditRow> rows = co_await store::scan_audit(store_, query, kAuditScan);
    for (const store::AuditRow& row : rows) {
      if (row.body && page.entries.size() == limit) {
        page.next_before = query.before;
        co_return page;
      }
      if (row.body) page.entries.push_back(sys::decode<model::AuditEntry>(*row.body));
      query.before = row.seq;
    }
    if (std::ssize(rows) < kAuditScan) co_return page;
  }
  page.next_before = query.before;
  co_return page;
}

}  // namespace paddock::control
