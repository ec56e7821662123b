#pragma once

#include "control/sandboxes.h"
#include "sys/semaphore.h"

namespace paddock::control {

// Throws if the tenant has no such snapshot.
Task<model::Snapshot> require_snapshot(store::Store& store, const std::string& tenant, const std::string& id);
// By id, or the newest with that label. Only the sandbox's own will do, and the one that it was made from.
Task<model::Snapshot> find_rollback_target(store::Store& store, const model::Sandbox& sandbox,
                                           const std::string& id_or_label);

struct ImportResult {
  model::Snapshot snapshot;
  bool is_signed = false;
};

// Snapshots as records and as files. `Action` takes them.
class Snapshots {
 public:
  // Empty at the end.
  using Source = std::function<Task<std::string>()>;

  explicit Snapshots(Commons& commons) : commons_(commons) {}

  Task<model::Snapshot> get(const std::string& tenant, const std::string& id) {
    return require_snapshot(commons_.store, tenant, id);
  }
  // Newest first.
  Task<Page<model::Snapshot>> list(store::SnapshotQuery query);
  // A rolling snapshot that gets a label is kept from then on.
  Task<model::Snapshot> set_label(const std::string& tenant, const std::string& id,
                                  std::optional<std::string> label);
  // Sandboxes that were made from it do not notice.
  Task<> remove(const std::string& tenant, const std::string& id);

  Task<Source> export_file(const std::string& tenant, const std::string& id, bool with_template);
  Task<ImportResult> import_file(const std::string& tenant, const Source& file,
                                 std::optional<std::string> label);

 private:
  Task<sys::Semaphore::Permit> take_transfer_turn(const std::string& tenant);
  Task<> receive(const std::string& tenant, const Source& file, const std::optional<std::string>& label,
                 model::Upload& upload, ImportResult& result);

  Commons& commons_;
  sys::Semaphore transfers_{8};
  std::multiset<std::string> transferring_;  // A tenant for each of those.
};

}  // namespace paddock::control
