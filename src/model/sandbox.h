#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/idle.h"
#include "model/network.h"
#include "model/port.h"
#include "model/snapshot.h"
#include "model/storage.h"
#include "model/volume.h"
#include "sys/json.h"

namespace paddock::model {

// The link's port on engines that have vsock, and the kernel argument that tells the agent to listen there.
constexpr unsigned kLinkVsockPort = 1;
constexpr const char* kVsockVariable = "paddock_vsock";

// Values are strings, whole numbers or booleans.
using Metadata = std::map<std::string, json::value>;

struct SandboxRequest {
  std::string template_ref;
  std::optional<std::string> name;
  Environment env;
  Metadata metadata;
  Resources resources;
  NetworkPolicy network;
  IdlePolicy idle;
  IngressPolicy ingress;
  std::vector<VolumeMount> mounts;
  std::optional<std::string> id_variable;  // Commands find its compact id in this.
  std::vector<std::string> token_holders;  // The ids of the keys that have been given its tokens.
  std::optional<std::string> snapshot_id;  // To begin from, in place of the template.
  bool with_memory = true;                 // Of that snapshot.
};
BOOST_DESCRIBE_STRUCT(SandboxRequest, (),
                      (template_ref, name, env, metadata, resources, network, idle, ingress, mounts,
                       id_variable, token_holders, snapshot_id, with_memory))

// Why an operation was begun.
enum class Cause : std::uint8_t { requested, idle, access, schedule, expiry };
BOOST_DESCRIBE_ENUM(Cause, requested, idle, access, schedule, expiry)

// Why a sandbox is paused, suspended or stopped.
struct Stop {
  OperationKind by = OperationKind::stop_sandbox;
  Cause cause = Cause::requested;
  Time at;
};
BOOST_DESCRIBE_STRUCT(Stop, (), (by, cause, at))

enum class FailureReason : std::uint8_t {
  start_failed,
  guest_panicked,
  guest_powered_off,
  guest_rebooted,
  guest_protocol_error,
  guest_unresponsive,
  host_out_of_memory,
  host_disk_full,
  host_disk_error,
  vmm_exited,
};
BOOST_DESCRIBE_ENUM(FailureReason, start_failed, guest_panicked, guest_powered_off, guest_rebooted,
                    guest_protocol_error, guest_unresponsive, host_out_of_memory, host_disk_full,
                    host_disk_error, vmm_exited)

struct Failure {
  FailureReason reason = FailureReason::vmm_exited;
  std::string message;
};
BOOST_DESCRIBE_STRUCT(Failure, (), (reason, message))

// Where and how a node runs a sandbox.
struct Placement {
  std::string machine_id;  // Empty while all of it is in the store.
  Origin origin;
  bool from_pool = false;
};
BOOST_DESCRIBE_STRUCT(Placement, (), (machine_id, origin, from_pool))

struct Sandbox {
  std::string id;
  std::string tenant;
  SandboxRequest request;
  Size size;  // What it may use. Until its next boot, its VM may be larger.
  SandboxState state = SandboxState::creating;
  std::optional<Failure> failure;
  std::optional<Stop> stop;
  Placement placement;
  // What it last stored or began from. With no machine, this is the sandbox. Otherwise the next snapshot
  // builds on it.
  std::optional<SavedState> saved;
  std::optional<SnapshotSchedule> schedule;
  std::optional<std::string> parent_id;
  Activity activity;
  Time created_at;
  Time updated_at;
};
BOOST_DESCRIBE_STRUCT(Sandbox, (),
                      (id, tenant, request, size, state, failure, stop, placement, saved, schedule, parent_id,
                       activity, created_at, updated_at))

// An id is "sbx_" and a UUID. Where only letters and digits may stand, it is written without the rest.
std::string compact_id(std::string sandbox_id);
// From either of those, or from the form for host names, with "sbx-".
std::optional<std::string> parse_sandbox_id(std::string_view text);

// Without its tag or digest.
inline std::string template_name_in(const std::string& reference) {
  return reference.substr(0, reference.find_first_of(":@"));
}

Needs needs_of(const Sandbox& sandbox);
Needs needs_of(const Snapshot& snapshot);

struct SandboxFailure {
  std::string tenant;
  std::string sandbox_id;
  std::string machine_id;
  Failure failure;
};
BOOST_DESCRIBE_STRUCT(SandboxFailure, (), (tenant, sandbox_id, machine_id, failure))

// The error for work sent to a sandbox that cannot take it.
Error not_running(std::string_view sandbox_id, SandboxState state, const std::optional<Failure>& failure);

}  // namespace paddock::model
