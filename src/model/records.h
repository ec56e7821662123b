#pragma once

#include <optional>
#include <string>

#include "model/process.h"
#include "sys/error.h"

// What the control plane remembers about requests.
namespace paddock::model {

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
