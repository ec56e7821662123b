#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sys/json.h"

// What a sandbox may reach, in the one form that every API translates to. Destinations are the text of a
// `Target`.
namespace paddock::model {

// Every guest has the same address, on a link of its own.
constexpr const char* kGuestAddress = "192.0.0.2";
constexpr const char* kGatewayAddress = "192.0.0.1";
constexpr const char* kGuestMac = "02:00:00:00:00:02";

constexpr const char* kPublicProfile = "@public";

enum class Action : std::uint8_t { allow, deny };
BOOST_DESCRIBE_ENUM(Action, allow, deny)

struct Rule {
  Action action = Action::deny;
  std::string target;  // Or "@" and a profile's name.
};
BOOST_DESCRIBE_STRUCT(Rule, (), (action, target))

// How a secret gets into a sandbox's requests. It allows nothing by itself.
struct Credential {
  bool operator==(const Credential&) const = default;

  std::string secret;             // Its id.
  std::optional<std::string> to;  // Narrows the secret's own destinations.
  // With `header`, the gateway sets that header. Otherwise it replaces the placeholder that is in `env`.
  std::optional<std::string> env;
  std::optional<std::string> header;
  std::string format = "{}";
  bool aws_sigv4 = false;
  bool allow_other_credentials = false;
  // For a secret that belongs to this sandbox alone: as it arrives, and as it is stored.
  std::optional<std::string> value;
  std::optional<std::string> sealed_value;
  std::optional<std::string> label;  // The id of the SPACE rule that it came from.
};
BOOST_DESCRIBE_STRUCT(Credential, (),
                      (secret, to, env, header, format, aws_sigv4, allow_other_credentials, value,
                       sealed_value, label))

struct NetworkPolicy {
  std::vector<Rule> rules;               // The first that matches decides. With none, the answer is no.
  std::vector<std::string> passthrough;  // Hosts whose TLS is not terminated, if a rule allows them.
  std::vector<Credential> credentials;
};
BOOST_DESCRIBE_STRUCT(NetworkPolicy, (), (rules, passthrough, credentials))

// A secret as a gateway holds it.
struct SecretValue {
  bool operator==(const SecretValue&) const = default;

  std::string value;
  std::vector<std::string> destinations;
};
BOOST_DESCRIBE_STRUCT(SecretValue, (), (value, destinations))

// A stored secret, or a SPACE credential reference, which names one by its ARN and has no value.
struct Secret {
  std::string id;
  std::string tenant;
  std::string name;
  std::vector<std::string> destinations;
  std::optional<std::string> arn;
  std::optional<std::string> sealed_value;
  std::int64_t version = 1;
  Time created_at;
  Time updated_at;
};
BOOST_DESCRIBE_STRUCT(Secret, (),
                      (id, tenant, name, destinations, arn, sealed_value, version, created_at, updated_at))

using Profiles = std::map<std::string, std::vector<std::string>>;  // By name, without the "@".

enum class Verdict : std::uint8_t { allow, deny, error, dropped };
BOOST_DESCRIBE_ENUM(Verdict, allow, deny, error, dropped)

enum class Traffic : std::uint8_t { dns, tcp, udp, tls, http };
BOOST_DESCRIBE_ENUM(Traffic, dns, tcp, udp, tls, http)

enum class Reason : std::uint8_t {
  rule,
  no_rule,
  ceiling,
  private_address,
  name_mismatch,
  wrong_protocol,
  malformed,
  credential,
  limit,
  policy_changed,
  upstream,
};
BOOST_DESCRIBE_ENUM(Reason, rule, no_rule, ceiling, private_address, name_mismatch, wrong_protocol, malformed,
                    credential, limit, policy_changed, upstream)

// One line of the audit log. Its text is printable ASCII.
struct EgressEntry {
  std::int64_t seq = 0;
  Time at;
  std::string sandbox_id;
  Verdict verdict = Verdict::deny;
  Reason reason = Reason::rule;
  Traffic traffic = Traffic::tcp;
  std::string host;
  std::optional<std::uint16_t> port;
  std::optional<std::string> method;
  std::optional<std::string> path;  // Never with its query.
  std::string message;
  std::vector<std::string> secrets;
  std::optional<std::string> allow;  // The rule that would allow it, if one would.
  std::int64_t count = 1;
};
BOOST_DESCRIBE_STRUCT(EgressEntry, (),
                      (seq, at, sandbox_id, verdict, reason, traffic, host, port, method, path, message,
                       secrets, allow, count))

using EgressEntries = std::map<std::string, std::vector<EgressEntry>>;  // By tenant.

}  // namespace paddock::model
