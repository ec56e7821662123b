#pragma once

#include "control/operations.h"
#include "model/volume_files.h"

namespace paddock::control {

struct Commons;

struct VolumeRequest {
  std::optional<std::string> name;
  std::int64_t size_mib = 10 * 1024;
};
BOOST_DESCRIBE_STRUCT(VolumeRequest, (), (name, size_mib))

struct VolumeStatus {
  model::Volume volume;
  std::uint64_t used_bytes = 0;
};

// Volumes, as records. A `reference` is an id or a name.
class Volumes {
 public:
  explicit Volumes(Commons& commons);

  // Clears what a crash has left half made or half deleted.
  Task<> start();
  Task<> stop() { return tasks_.stop(); }

  // Both operations have ended when they are first recorded.
  Task<OperationStatus> create(const model::IdempotencyKey& key, VolumeRequest request);
  Task<OperationStatus> remove(const model::IdempotencyKey& key, const std::string& reference);

  Task<VolumeStatus> get(const std::string& tenant, const std::string& reference);
  // Oldest first.
  Task<std::vector<VolumeStatus>> list(const std::string& tenant, const std::string& after_id,
                                       std::size_t limit);

  Task<model::Volume> find(const std::string& tenant, const std::string& reference);
  // Its files, with no sandbox.
  Task<std::shared_ptr<model::VolumeFiles>> visit(std::string tenant, std::string reference, bool read_only);

  // Checks a new sandbox's mounts, and makes `changes` depend on their volumes.
  Task<> resolve(model::Sandbox& sandbox, store::Changes& changes);

 private:
  Task<std::string> begin_create(const model::IdempotencyKey& key, model::Volume volume);
  Task<> reserve(const model::Volume& volume);
  Task<> make(const model::IdempotencyKey& key, const model::Volume& volume, std::string& operation_id);
  Task<std::string> begin_remove(const model::IdempotencyKey& key, const std::string& reference);
  Task<> mark_and_clear(model::Volume volume, store::Changes changes);
  Task<> try_to_clear(model::Volume volume);
  Task<> clear_later(model::Volume volume);

  Commons& commons_;
  sys::KeyedMutex tenant_locks_;  // So that two creates cannot both fit the same room.
  sys::TaskGroup tasks_;
};

// The sum of the sizes of a tenant's volumes.
Task<std::uint64_t> volume_bytes_of(store::Store& store, const std::string& tenant);

}  // namespace paddock::control
