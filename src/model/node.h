#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/workshop.h"
#include "sys/task.h"

namespace paddock::model {

class VolumeFiles;

struct StartReport {
  Placement placement;
  std::optional<Failure> failure;
  std::optional<Problem> problem;  // The same, with the details of the error behind it.
  Deadline identity_sent;          // With the next, the span in which only the guest had work to do.
  Deadline identity_answered;
};

struct GuestActivity {
  Duration cpu_time{};               // Of its VMM, so far.
  std::optional<Time> last_command;  // When one last ran, by the guest's word.
};

struct SaveRequest {
  bool with_memory = true;
  bool standalone = false;
  bool stays_paused = false;  // After a success, for `retire` or `resume` to follow.
};

// Keep `hold` until a record names the state, or it may be collected.
struct Stored {
  SavedState state;
  std::shared_ptr<void> hold;
};

struct PreparedChild {
  std::optional<Placement> placement;
  std::optional<Problem> problem;
};

class Download {
 public:
  virtual ~Download() = default;
  // Empty at the end.
  virtual Task<std::string> next() = 0;
};

// But for its state, the snapshot is as its file says.
struct Imported {
  Snapshot snapshot;
  bool is_signed = false;
  std::shared_ptr<void> hold;
};

class Upload {
 public:
  virtual ~Upload() = default;
  virtual Task<> write(std::string bytes) = 0;
  virtual Task<Imported> finish() = 0;
  // Comes last, however it went.
  virtual Task<> close() = 0;
};

struct NodeStatus {
  std::string engine;
  std::size_t pool_ready = 0;
  std::size_t pool_size = 0;
  std::size_t loaded_snapshots = 0;
  std::uint64_t memory_admitted_mib = 0;
  std::uint64_t memory_limit_mib = 0;
};
BOOST_DESCRIBE_STRUCT(NodeStatus, (),
                      (engine, pool_ready, pool_size, loaded_snapshots, memory_admitted_mib,
                       memory_limit_mib))

// A machine that runs sandboxes, as the control plane sees it.
class Node {
 public:
  virtual ~Node() = default;

  virtual std::string id() const = 0;
  virtual Task<NodeStatus> status() = 0;

  // Takes over the sandboxes that should be running, and clears everything that `sandboxes` does not own.
  // It waits for no VMM.
  virtual Task<> recover(std::vector<Sandbox> sandboxes) = 0;

  // Admits the sandbox, after a short wait for room if need be, and begins to start it.
  // `source` is for one that has no saved state.
  virtual Task<Placement> launch(Sandbox sandbox, TemplateSource source) = 0;
  // Or until it has failed. Throws if it is destroyed first.
  virtual Task<StartReport> wait_until_started(std::string sandbox_id, Deadline deadline) = 0;
  // What a starting sandbox is waiting for.
  virtual Task<std::string> progress(std::string sandbox_id) = 0;
  // Ends its VM, as the sandbox is now in `state`. A stopped one's disk is made durable, and a suspended
  // one's is kept for a while. Otherwise no trace stays. Safe to repeat.
  virtual Task<> retire(Sandbox sandbox, SandboxState state) = 0;

  // Waits for a sandbox that is still starting.
  virtual Task<std::shared_ptr<Guest>> guest(std::string sandbox_id) = 0;

  // The end of what its kernel has written to the console.
  virtual Task<std::string> console(std::string sandbox_id) = 0;
  virtual Task<GuestActivity> activity(std::string sandbox_id, bool with_commands) = 0;
  virtual Task<SandboxFailure> next_failure() = 0;

  virtual Task<> pause(std::string sandbox_id) = 0;
  virtual Task<> resume(std::string sandbox_id) = 0;
  // Has the guest write out its caches, if it does so in time, and makes its disk durable. A paused guest
  // runs for that, with no network.
  virtual Task<> flush(std::string sandbox_id) = 0;
  // Returns when it is on disk. After a failure the sandbox is as it was.
  virtual Task<Stored> save(Sandbox sandbox, SaveRequest request) = 0;

  // A VM is prepared, then recorded, and only then activated. So a crash leaves the old state or the new, and
  // nothing of a guest has run twice. This one starts from the sandbox's machine, or else its saved state.
  virtual Task<Placement> prepare(Sandbox sandbox, bool with_memory) = 0;
  virtual Task<std::vector<PreparedChild>> prepare_fork(Sandbox parent, std::size_t count) = 0;
  // Its earlier VM has been retired. `wait_until_started` then tells how it went.
  virtual Task<> activate(Sandbox sandbox) = 0;
  // In place of `activate`.
  virtual Task<> discard(std::string machine_id) = 0;

  // Reads all its chunks, and throws about the first that is damaged.
  virtual Task<> check(Snapshot snapshot) = 0;
  virtual Task<std::shared_ptr<Download>> export_snapshot(Snapshot snapshot, bool with_template) = 0;
  virtual Task<std::shared_ptr<Upload>> import_snapshot(std::string tenant, Size largest) = 0;
  // It reads all the records' needs at one instant.
  using NeedsReader = std::function<Task<std::vector<Needs>>()>;
  virtual Task<StorageSurvey> survey(const NeedsReader& read_needs, Removal removal) = 0;

  virtual Workshop& workshop() = 0;

  // Both are durable on return, and a removal is safe to repeat.
  virtual Task<> create_volume(Volume volume) = 0;
  virtual Task<> remove_volume(std::string volume_id) = 0;
  // The bytes that each has in use.
  virtual Task<std::vector<std::uint64_t>> measure_volumes(std::vector<std::string> volume_ids) = 0;
  virtual Task<std::shared_ptr<VolumeFiles>> visit_volume(std::string volume_id, bool read_only) = 0;

  // These two take effect in the order of their calls, and at the latest by `settle_egress`.
  virtual Task<> update(Sandbox sandbox) = 0;  // Its network policy and its size.
  virtual Task<> set_secret(std::string tenant, std::string name, std::optional<SecretValue> secret) = 0;
  // Returns when the changes so far hold for open connections, and the log is up to date. Unset: all tenants.
  virtual Task<> settle_egress(std::optional<std::string> tenant) = 0;
  virtual Task<> wait_for_egress_log() = 0;
  virtual Task<EgressEntries> take_egress_log() = 0;
};

}  // namespace paddock::model
