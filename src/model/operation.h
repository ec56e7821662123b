#pragma once

#include "model/sandbox.h"

// Changes to a sandbox, as they are recorded.
namespace paddock::model {

enum class OperationState : std::uint8_t { queued, running, succeeded, failed, canceled };
BOOST_DESCRIBE_ENUM(OperationState, queued, running, succeeded, failed, canceled)

constexpr std::int64_t kMaxForkCount = 100;

// What children have in place of their parent's.
struct ForkOrder {
  std::int64_t count = 1;
  std::optional<std::string> name;
  Environment env;  // Over the parent's.
  std::optional<Metadata> metadata;
  std::optional<NetworkPolicy> network;
  std::optional<IdlePolicy> idle;
};
BOOST_DESCRIBE_STRUCT(ForkOrder, (), (count, name, env, metadata, network, idle))

// The arguments of an action. Each kind reads only its own.
struct Order {
  bool with_memory = true;
  bool standalone = false;              // A checkpoint that builds on nothing.
  std::optional<std::string> label;     // A checkpoint's.
  std::optional<std::string> snapshot;  // A rollback's, by id or label.
  bool stays_stopped = false;           // After a rollback.
  std::optional<ForkOrder> fork;
  std::optional<SnapshotSchedule> schedule;
  std::optional<std::int64_t> lease_ms;  // After a wake, in place of the lease's own length.
};
BOOST_DESCRIBE_STRUCT(Order, (),
                      (with_memory, standalone, label, snapshot, stays_stopped, fork, schedule, lease_ms))

// An `Error`, kept.
struct Problem {
  ErrorKind kind = ErrorKind::internal;
  std::string message;
  std::map<std::string, std::string> details;

  static Problem from(const std::exception& error);
  Error to_error() const;
};
BOOST_DESCRIBE_STRUCT(Problem, (), (kind, message, details))

struct ForkResult {
  std::optional<std::string> sandbox_id;
  std::optional<Problem> problem;
};
BOOST_DESCRIBE_STRUCT(ForkResult, (), (sandbox_id, problem))

struct Operation {
  std::string id;
  std::string tenant;
  OperationKind kind = OperationKind::create_sandbox;
  OperationState state = OperationState::running;
  std::string sandbox_id;  // Or a volume's.
  Cause cause = Cause::requested;
  std::optional<Order> order;  // Until it ends.
  Time created_at;
  std::optional<Time> started_at;
  std::optional<Time> completed_at;
  std::int64_t events = 0;  // How many it has had.

  std::optional<Problem> problem;
  SandboxState resulting_state = SandboxState::running;
  std::optional<std::string> snapshot_id;
  std::vector<ForkResult> children;
};
BOOST_DESCRIBE_STRUCT(Operation, (),
                      (id, tenant, kind, state, sandbox_id, cause, order, created_at, started_at,
                       completed_at, events, problem, resulting_state, snapshot_id, children))

// A line in a sandbox's history.
struct Event {
  std::int64_t position = 0;  // Rises within the sandbox. The store gives it.
  std::optional<std::string> operation_id;
  std::int64_t sequence = 1;  // Within the operation.
  std::string type;
  json::value details;
  Time created_at;
  bool ends_operation = false;
};
BOOST_DESCRIBE_STRUCT(Event, (), (operation_id, sequence, type, details, created_at, ends_operation))

}  // namespace paddock::model
