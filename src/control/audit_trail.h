#pragma once

#include <deque>

#include "store/tenants.h"
#include "sys/keyed_mutex.h"
#include "sys/token_bucket.h"

namespace paddock::control {

struct AuditPage {
  std::vector<model::AuditEntry> entries;
  std::optional<std::int64_t> next_before;  // Unset at the end.
};

// Who did what. Entries are stored in batches, so no request waits for its own.
class AuditTrail {
 public:
  AuditTrail(Loop& loop, store::Store& store, Duration retention)
      : store_(store), retention_(retention), tasks_(loop) {}

  Task<> start();
  Task<> stop();

  // Gives it its time, and makes its targets safe to keep and to show.
  void record(model::AuditEntry entry);
  // Newest first, with everything recorded before the call. A page may end before `limit`, to bound its time.
  Task<AuditPage> read(store::AuditQuery query, std::size_t limit);

 private:
  // Refusals that cost their sender nothing, of one key and status.
  struct Flood {
    sys::TokenBucket entries{0.1, 500};
    std::optional<model::AuditEntry> summary;
  };

  void enqueue(model::AuditEntry entry);
  void enqueue_summaries();
  Task<> store_pending();
  Task<> store_continually();
  Task<> tidy_periodically();

  store::Store& store_;
  Duration retention_;
  std::int64_t last_seq_ = 0;
  std::deque<model::AuditEntry> pending_;
  std::uint64_t lost_ = 0;
  bool is_behind_ = false;
  std::map<std::pair<std::string, int>, Flood> floods_;
  sys::Event arrived_;
  sys::KeyedMutex writer_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
