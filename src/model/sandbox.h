#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/network.h"
#include "model/process.h"
#include "sys/json.h"

namespace paddock::model {

// The link's port on engines that have vsock, and the kernel argument that tells the agent to listen there.
constexpr unsigned kLinkVsockPort = 1;
constexpr const char* kVsockVariable = "paddock_vsock";

struct Size {
  std::uint32_t cpus = 2;
  std::uint32_t memory_mib = 1024;
  std::uint32_t disk_mib = 20 * 1024;

  auto operator<=>(const Size&) const = default;
};
BOOST_DESCRIBE_STRUCT(Size, (), (cpus, memory_mib, disk_mib))

// The parts of a size that a user asked for.
struct Resources {
  std::optional<std::int64_t> vcpu;
  std::optional<std::int64_t> memory_mib;
  std::optional<std::int64_t> disk_mib;
};
BOOST_DESCRIBE_STRUCT(Resources, (), (vcpu, memory_mib, disk_mib))

// Values are strings, whole numbers or booleans.
using Metadata = std::map<std::string, json::value>;

struct SandboxRequest {
  std::string template_ref;
  std::optional<std::string> name;
  Environment env;
  Metadata metadata;
  Resources resources;
  NetworkPolicy network;
};
BOOST_DESCRIBE_STRUCT(SandboxRequest, (), (template_ref, name, env, metadata, resources, network))

enum class SandboxState : std::uint8_t { creating, running, failed, deleting };
BOOST_DESCRIBE_ENUM(SandboxState, creating, running, failed, deleting)

inline bool takes_work(SandboxState state) {
  return state == SandboxState::creating || state == SandboxState::running;
}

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
  std::string machine_id;
  std::string engine;
  std::optional<std::string> template_digest;  // Unknown while the template is being made.
  bool from_pool = false;
};
BOOST_DESCRIBE_STRUCT(Placement, (), (machine_id, engine, template_digest, from_pool))

struct Sandbox {
  std::string id;
  std::string tenant;
  SandboxRequest request;
  Size size;
  SandboxState state = SandboxState::creating;
  std::optional<Failure> failure;
  Placement placement;
  Time created_at;
  Time updated_at;
};
BOOST_DESCRIBE_STRUCT(Sandbox, (),
                      (id, tenant, request, size, state, failure, placement, created_at, updated_at))

struct SandboxFailure {
  std::string tenant;
  std::string sandbox_id;
  Failure failure;
};
BOOST_DESCRIBE_STRUCT(SandboxFailure, (), (tenant, sandbox_id, failure))

// The error for work sent to a sandbox that cannot take it.
Error not_running(std::string_view sandbox_id, SandboxState state, const std::optional<Failure>& failure);

}  // namespace paddock::model
