#pragma once

#include <array>
#include <optional>
#include <string>

#include "model/file.h"
#include "model/process.h"
#include "sys/error.h"

// What the control plane remembers about requests.
namespace paddock::model {

enum class SessionKind : std::uint8_t { process, terminal, file_watch, port, protocol };
BOOST_DESCRIBE_ENUM(SessionKind, process, terminal, file_watch, port, protocol)
// Of the ids of each kind.
constexpr std::array<std::string_view, 5> kSessionPrefixes{"proc_", "term_", "watch_", "port_", "proto_"};

enum class PortProtocol : std::uint8_t { http, tcp, cdp };
BOOST_DESCRIBE_ENUM(PortProtocol, http, tcp, cdp)

struct SessionTarget {
  SessionKind kind = SessionKind::process;
  std::optional<std::uint16_t> port;
  std::optional<PortProtocol> protocol;
  std::optional<WatchRequest> watch;
  bool has_terminal = false;
  std::string key_id;  // Of the API key that was given the token.
};
BOOST_DESCRIBE_STRUCT(SessionTarget, (), (kind, port, protocol, watch, has_terminal, key_id))

// The right to attach to a command, a watch or a port. A command's id is its session's.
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
  SessionTarget target;
  bool is_revoked = false;
};

// Says that two requests are the same one.
struct IdempotencyKey {
  std::string tenant;
  std::string scope;  // The kind of request.
  std::string key;    // Empty for a request that is like no other.
  std::string fingerprint;
};

}  // namespace paddock::model
