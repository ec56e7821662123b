#pragma once

#include "model/operation.h"
#include "model/records.h"
#include "store/database.h"

namespace paddock::store {

// Changes that `Store::commit` makes together or not at all.
class Changes {
 public:
  Changes& put(const model::Sandbox& sandbox);
  // With its sessions, its ports and its rolling snapshots.
  Changes& remove(const model::Sandbox& sandbox);
  Changes& put(const model::Operation& operation);
  Changes& add(const std::string& tenant, const std::string& sandbox_id, const model::Event& event);
  // Removes the events that come after those that `operation` has had.
  Changes& retract_end(const model::Operation& operation);
  Changes& add(const model::Snapshot& snapshot);
  // These two are on condition that it exists.
  Changes& update(const model::Snapshot& snapshot);
  Changes& require(const model::Snapshot& snapshot);
  Changes& remove(const model::Snapshot& snapshot);
  Changes& keep_newest_rolling(const model::Sandbox& sandbox, std::int64_t kept);
  // For a day, on condition that the key is not remembered already.
  Changes& remember(const model::IdempotencyKey& key, const std::string& result_id, Time now);
  Changes& add_setting_if_absent(const std::string& name, const std::string& value);
  Changes& put(const model::Secret& secret);
  Changes& remove(const model::Secret& secret);
  Changes& add(const std::string& tenant, const model::EgressEntry& entry);
  // Keeps a sandbox's newest entries of each verdict.
  Changes& trim_egress(const std::string& tenant, const std::string& sandbox_id, std::int64_t kept);
  // A bounded number.
  Changes& purge_egress(Time before);
  Changes& purge_events(Time before);
  // The same, on condition that there is one.
  Changes& purge_snapshots(Time before);
  // Removes a bounded number of sessions and keys that have expired, and of operations that ended long ago.
  Changes& purge(Time now, Time operations_before);

  // For the changes that have files of their own in this folder.
  Changes& append(Statement statement);

 private:
  friend class Store;

  std::vector<Statement> statements_;
};

}  // namespace paddock::store
