#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sys/json.h"

namespace paddock::model {

enum class Visibility : std::uint8_t { by_link, to_anyone, to_nobody };
BOOST_DESCRIBE_ENUM(Visibility, by_link, to_anyone, to_nobody)

// Of E2B's agent, which the server stands in for, and of the code interpreter.
constexpr std::uint16_t kEnvdPort = 49983;
constexpr std::uint16_t kInterpreterPort = 49999;

constexpr std::string_view kPortVariable = "${PORT}";

// How the ingress treats all of a sandbox's ports.
struct IngressPolicy {
  bool is_public = false;  // But for those that have an `Exposure`.
  // The Host that the guest sees, as development servers insist on this one. Empty: the client's.
  std::string host = "localhost:${PORT}";
  std::vector<std::uint16_t> tls_ports;  // The guest speaks TLS there, under any certificate.
  bool hides_loopback = false;  // A server that listens only there is not reached, but for the interpreter.
};
BOOST_DESCRIBE_STRUCT(IngressPolicy, (), (is_public, host, tls_ports, hides_loopback))

// Who reaches a guest's port through the ingress.
struct Exposure {
  std::string sandbox_id;
  std::uint16_t port = 0;
  Visibility visibility = Visibility::by_link;
  std::int64_t closings = 0;  // Links are signed with it, so each closing ends them for good.
  Time created_at;
  Time updated_at;
};
BOOST_DESCRIBE_STRUCT(Exposure, (), (sandbox_id, port, visibility, closings, created_at, updated_at))

}  // namespace paddock::model
