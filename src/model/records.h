#pragma once

#include <optional>
#include <string>

#include "model/process.h"
#include "sys/error.h"

// What the control plane remembers about requests.
namespace paddock::model {

enum class OperationKind : std::uint8_t { create_sandbox, update_sandbox, delete_sandbox };
BOOST_DESCRIBE_ENUM(OperationKind, create_sandbox, update_sandbox, delete_sandbox)

enum class OperationState : std::uint8_t { running, succeeded, failed, canceled };
BOOST_DESCRIBE_ENUM(OperationState, running, succeeded, failed, canceled)

struct Operation {
  std::string id;
  std::string tenant;
  OperationKind kind = OperationKind::create_sandbox;
  OperationState state = OperationState::running;
  std::string sandbox_id;
  std::optional<std::string> error;
  Time created_at;
  std::optional<Time> completed_at;
};
BOOST_DESCRIBE_STRUCT(Operation, (), (id, tenant, kind, state, sandbox_id, error, created_at, completed_at))

// A command, and the right to attach to it. Its id is also the process's.
struct Session {
  std::string id;
  std::string tenant;
  std::string sandbox_id;
  std::optional<Command> pending;  // Dropped once the guest has started it.
  std::string token_hash;
  Time token_expires_at;
  Time created_at;
  Time updated_at;
  Time expires_at;
};

// Says that two requests are the same one.
struct IdempotencyKey {
  std::string tenant;
  std::string scope;  // The kind of request.
  std::string key;
  std::string fingerprint;
};

}  // namespace paddock::model
