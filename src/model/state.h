#pragma once

#include "sys/json.h"

// The one state machine of a sandbox.
namespace paddock::model {

// Records hold none of starting, pausing, resuming, suspending, restoring and stopping. Those are only shown,
// so a crash leaves a sandbox in the state before an operation or in the one after.
enum class SandboxState : std::uint8_t {
  creating,
  starting,
  running,
  pausing,
  paused,
  resuming,
  suspending,
  suspended,
  restoring,
  stopping,
  stopped,
  failed,
  deleting,
};
BOOST_DESCRIBE_ENUM(SandboxState, creating, starting, running, pausing, paused, resuming, suspending,
                    suspended, restoring, stopping, stopped, failed, deleting)

inline bool has_vm(SandboxState state) {
  return state == SandboxState::creating || state == SandboxState::running || state == SandboxState::paused;
}

enum class OperationKind : std::uint8_t {
  create_sandbox,
  update_sandbox,
  delete_sandbox,
  pause_sandbox,
  resume_sandbox,
  suspend_sandbox,
  restore_sandbox,
  wake_sandbox,
  stop_sandbox,
  start_sandbox,
  kill_sandbox,
  checkpoint_sandbox,
  rollback_sandbox,
  fork_sandbox,
  enable_sandbox_snapshots,
  disable_sandbox_snapshots,
  create_volume,
  delete_volume,
};
BOOST_DESCRIBE_ENUM(OperationKind, create_sandbox, update_sandbox, delete_sandbox, pause_sandbox,
                    resume_sandbox, suspend_sandbox, restore_sandbox, wake_sandbox, stop_sandbox,
                    start_sandbox, kill_sandbox, checkpoint_sandbox, rollback_sandbox, fork_sandbox,
                    enable_sandbox_snapshots, disable_sandbox_snapshots, create_volume, delete_volume)

inline bool is_of_volume(OperationKind kind) {
  return kind == OperationKind::create_volume || kind == OperationKind::delete_volume;
}

// As in a route: "pause", "enable_snapshots".
std::string verb_of(OperationKind kind);

struct Transition {
  SandboxState through;
  SandboxState to;
};

// Empty if a sandbox in the state `from` cannot do that. What it has done already, it does again by doing
// nothing. Without memory, a suspended sandbox is to boot from its disk.
std::optional<Transition> transition_of(OperationKind kind, SandboxState from, bool with_memory = true);

}  // namespace paddock::model
