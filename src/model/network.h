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

// Text that a policy keeps sealed, and that its gateway holds like a secret. If a new policy gives no value,
// the text that the sandbox has in the same place stays.
struct SealedText {
  std::optional<std::string> value;  // As it arrives.
  std::string id;
  std::optional<std::string> sealed_value;
};
BOOST_DESCRIBE_STRUCT(SealedText, (), (value, id, sealed_value))

struct RuleHeader {
  std::string name;
  SealedText text;  // model/header_text.h reads it.
  // These follow from the text, and are noted when it is sealed.
  std::vector<std::string> secrets;
  std::vector<std::string> tokens;
  bool is_on_request = false;  // It is set only where the guest has sent the text itself.
};
BOOST_DESCRIBE_STRUCT(RuleHeader, (), (name, text, secrets, tokens, is_on_request))

// Headers that the gateway sets on HTTPS requests. Only the rule that fits a host most closely applies, and
// it allows nothing by itself.
struct HeaderRule {
  std::string host;  // A name, or "*." and a name.
  std::vector<RuleHeader> headers;
};
BOOST_DESCRIBE_STRUCT(HeaderRule, (), (host, headers))

struct ProxyTls {
  bool operator==(const ProxyTls&) const = default;

  std::optional<std::string> server_name;  // Unset: the proxy's host.
  std::optional<std::string> ca_pem;       // In place of the gateway's roots.
};
BOOST_DESCRIBE_STRUCT(ProxyTls, (), (server_name, ca_pem))

// A SOCKS5 proxy that all of a sandbox's connections go through.
struct SandboxProxy {
  bool is_same_login(const SandboxProxy& other) const {
    return address == other.address && user == other.user && tls == other.tls;
  }

  std::string address;  // HOST:PORT
  std::string user;
  SealedText password;
  std::optional<ProxyTls> tls;
};
BOOST_DESCRIBE_STRUCT(SandboxProxy, (), (address, user, password, tls))

struct NetworkPolicy {
  std::vector<Rule> rules;               // The first that matches decides. With none, the answer is no.
  std::vector<std::string> passthrough;  // Hosts whose TLS is not terminated, if a rule allows them.
  std::vector<Credential> credentials;
  std::vector<HeaderRule> header_rules;
  std::optional<SandboxProxy> proxy;
  // The audience of each token that header rules may name. A new policy that has none keeps the sandbox's.
  std::map<std::string, std::string> workload_tokens;
};
BOOST_DESCRIBE_STRUCT(NetworkPolicy, (),
                      (rules, passthrough, credentials, header_rules, proxy, workload_tokens))

// A secret as a gateway holds it.
struct SecretValue {
  bool operator==(const SecretValue&) const = default;

  std::string value;
  std::vector<std::string> destinations;  // With none, it goes wherever a policy names a host for it.
  std::optional<std::vector<std::string>> masked;  // What no answer may hold, if that is not the value.
};
BOOST_DESCRIBE_STRUCT(SecretValue, (), (value, destinations, masked))

using SecretMetadata = std::map<std::string, std::string>;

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
  SecretMetadata metadata;
  bool has_random_placeholder = false;  // Only that leads to it, and its name does not.
};
BOOST_DESCRIBE_STRUCT(Secret, (),
                      (id, tenant, name, destinations, arn, sealed_value, version, created_at, updated_at,
                       metadata, has_random_placeholder))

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

// Leaves out the parts after `credentials` that are not in use. Images and releases are named by a hash that
// covers a policy, and those names must not change.
template <>
paddock::json::value paddock::sys::to_json(const paddock::model::NetworkPolicy& value);
