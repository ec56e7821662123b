#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/sandbox.h"
#include "sys/task.h"

namespace paddock::model {

// One reader's view of a process. While it exists and is not read, the process waits to write.
class ProcessStream {
 public:
  virtual ~ProcessStream() = default;
  // Empty if nothing happened by the deadline. `ProcessExit` comes last.
  virtual Task<std::optional<ProcessEvent>> next(Deadline deadline) = 0;
};

// The processes of one sandbox. Everything that comes back is the guest's word.
class Processes {
 public:
  virtual ~Processes() = default;
  virtual Task<std::unique_ptr<ProcessStream>> attach(AttachRequest request) = 0;
  virtual Task<ProcessPage> list(ProcessQuery query) = 0;
  virtual Task<ProcessInfo> get(std::string process_id) = 0;
  virtual Task<> signal(SignalRequest request) = 0;
  // Returns when the process's pipe has taken all of `data`.
  virtual Task<> write_input(InputRequest request, std::string data) = 0;
};

struct StartReport {
  Placement placement;
  std::optional<Failure> failure;
  Deadline identity_sent;  // With the next, the span in which only the guest had work to do.
  Deadline identity_answered;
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
  virtual Task<Placement> launch(Sandbox sandbox) = 0;
  // Or until it has failed. Throws if it is destroyed first.
  virtual Task<StartReport> wait_until_started(std::string sandbox_id, Deadline deadline) = 0;
  // What a starting sandbox is waiting for.
  virtual Task<std::string> progress(std::string sandbox_id) = 0;
  // Removes every trace. Safe to repeat.
  virtual Task<> destroy(Sandbox sandbox) = 0;

  // Waits for a sandbox that is still starting.
  virtual Task<std::shared_ptr<Processes>> processes(std::string sandbox_id) = 0;

  virtual Task<SandboxFailure> next_failure() = 0;

  // These two take effect in the order of their calls, and at the latest by `settle_egress`.
  virtual Task<> set_network(std::string sandbox_id, NetworkPolicy policy) = 0;
  virtual Task<> set_secret(std::string tenant, std::string name, std::optional<SecretValue> secret) = 0;
  // Returns when the changes so far hold for open connections, and the log is up to date. Unset: all tenants.
  virtual Task<> settle_egress(std::optional<std::string> tenant) = 0;
  virtual Task<> wait_for_egress_log() = 0;
  virtual Task<EgressEntries> take_egress_log() = 0;
};

}  // namespace paddock::model
