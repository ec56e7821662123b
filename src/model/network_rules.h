#pragma once

#include <string>
#include <string_view>

#include "model/header_text.h"
#include "model/network.h"
#include "model/process.h"

// What makes a network policy or a secret valid, the same in every API.
namespace paddock::model {

constexpr std::size_t kMaxRules = 4096;
constexpr std::size_t kMaxCredentials = 64;
constexpr std::size_t kMaxRuleHeaders = 256;  // In all of a policy's rules. So many secrets, too.
constexpr std::size_t kMaxSecretBytes = 16 * 1024;

Profiles built_in_profiles();

// Replaces each profile with its rules. One that is unknown allows nothing, and denies everything.
std::vector<Rule> expand(const std::vector<Rule>& rules, const Profiles& profiles);

void validate(const NetworkPolicy& policy, const Profiles& profiles);
void validate_secret_name(std::string_view name);
void validate_secret_metadata(const SecretMetadata& metadata);
void validate_secret_destination(std::string_view target);
// Throws if the policy hides one of these from the gateway, which could then add no secret.
void require_inspected(const NetworkPolicy& policy, const std::vector<std::string>& destinations);

// The value without the line end or byte-order mark that a file may have given it.
std::string clean_secret_value(std::string_view value, std::size_t shortest = kShortestMasked);

// A header rule's host as it is stored: in ASCII and lower case. Throws unless it is NAME or *.NAME.
std::string clean_rule_host(std::string_view host);

struct HostAndPort {
  // Throws unless it is one name or address, and one port.
  static HostAndPort parse(std::string_view text);

  std::string host;
  std::uint16_t port = 0;
};

// What the guest finds in the variable. It is the same in every sandbox, so it outlasts forks and changes.
std::string placeholder_for(std::string_view variable);
Environment placeholders_of(const NetworkPolicy& policy);

}  // namespace paddock::model
