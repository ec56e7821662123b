#include "api/native/network_policy.h"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/ranges.h>

#include "model/network_rules.h"
#include "model/target.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

using model::Action;

struct HostEntry {
  std::optional<std::string> domain;
  std::optional<std::string> wildcard_domain;
  std::optional<std::string> ip;
  std::optional<std::string> cidr;
};
BOOST_DESCRIBE_STRUCT(HostEntry, (), (domain, wildcard_domain, ip, cidr))

struct EgressPart {
  std::optional<Action> default_action;
  std::vector<json::value> allow;
  std::vector<json::value> deny;
  std::vector<json::value> deny_unless_allowed;
};
BOOST_DESCRIBE_STRUCT(EgressPart, (), (default_action, allow, deny, deny_unless_allowed))

struct RuleDestination {
  std::string exact_host;
  std::uint16_t port = 443;
  std::optional<std::string> path_prefix;
};
BOOST_DESCRIBE_STRUCT(RuleDestination, (), (exact_host, port, path_prefix))

struct HeaderBinding {
  std::string header_name;
  std::string credential_reference_id;
};
BOOST_DESCRIBE_STRUCT(HeaderBinding, (), (header_name, credential_reference_id))

struct CredentialRule {
  std::string rule_id;
  json::value destination;
  std::vector<json::value> credential_header_bindings;
  std::vector<std::string> supported_http_methods;
};
BOOST_DESCRIBE_STRUCT(CredentialRule, (),
                      (rule_id, destination, credential_header_bindings, supported_http_methods))

struct CredentialEntry {
  std::string secret;
  std::optional<std::string> value;
  std::optional<std::string> to;
  std::optional<std::string> env;
  std::optional<std::string> header;
  std::string format = "{}";
  bool aws_sigv4 = false;
  bool allow_other_credentials = false;
};
BOOST_DESCRIBE_STRUCT(CredentialEntry, (),
                      (secret, value, to, env, header, format, aws_sigv4, allow_other_credentials))

struct ProxyEntry {
  std::string address;
  std::string username;
  std::optional<std::string> password;
  json::value tls;
};
BOOST_DESCRIBE_STRUCT(ProxyEntry, (), (address, username, password, tls))

enum class Interception : std::uint8_t { on, off };
BOOST_DESCRIBE_ENUM(Interception, on, off)

struct PolicyDocument {
  std::string version = "v1";
  json::value egress;
  Interception tls_interception = Interception::on;
  std::vector<json::value> tls_interception_exemptions;
  std::vector<json::value> network_credential_rules;
  std::vector<json::value> credentials;
  std::map<std::string, std::map<std::string, json::value>> header_rules;
  json::value proxy;
  std::map<std::string, std::string> workload_tokens;
};
BOOST_DESCRIBE_STRUCT(PolicyDocument, (),
                      (version, egress, tls_interception, tls_interception_exemptions,
                       network_credential_rules, credentials, header_rules, proxy, workload_tokens))

[[noreturn]] void refuse_policy(std::string_view cause) { throw Error(ErrorKind::invalid, "{}", cause); }

bool is_every_host(std::string_view target) { return target == "*" || target == model::kPublicProfile; }

// SPACE's rules have no ports.
std::string target_of(const json::value& source, std::string_view field) {
  if (source.is_string()) return std::string(sys::trim(source.get_string()));
  const auto entry = sys::from_json_strictly<HostEntry>(source, field);
  if (source.get_object().size() != 1)
    sys::throw_wrong_shape(field, "one of domain, wildcard_domain, ip and cidr");
  if (entry.ip && sys::IpAddress::parse(*entry.ip)) return *entry.ip;
  if (entry.cidr && entry.cidr->find('/') != std::string::npos && sys::IpRange::parse(*entry.cidr))
    return *entry.cidr;
  const std::string name = entry.domain.value_or(entry.wildcard_domain.value_or(""));
  using Kind = model::HostPattern::Kind;
  if (!name.empty() && name.find_first_of(" \t:/") == std::string::npos &&
      model::Target::parse(name).host.kind == (entry.domain ? Kind::name : Kind::subdomains))
    return name + ":*";
  throw Error(ErrorKind::invalid, "{} is not what its key says", sys::quote(json::serialize(source)));
}

json::value entry_for(const std::string& target) {
  if (sys::IpRange::parse(target))
    return json::object{{sys::IpAddress::parse(target) ? "ip" : "cidr", target}};
  const std::string name = target.substr(0, target.size() - 2);
  if (!target.ends_with(":*") || name.find_first_of(" \t:/") != std::string::npos || name == "*" ||
      sys::IpAddress::parse(name))
    return sys::to_json(target);
  return json::object{{name.starts_with("*.") ? "wildcard_domain" : "domain", name}};
}

// A denial wins. Among the rest, one that asks for pass-through comes before one that happens to cover its
// host. Then come the denials that yield to those, and last the whole internet.
std::vector<model::Rule> rules_of(const EgressPart& egress) {
  if (!egress.default_action) sys::throw_wrong_shape("default_action", R"("allow" or "deny")");
  std::vector<model::Rule> rules;
  rules.reserve(egress.deny.size() + egress.allow.size() + 1);
  for (const json::value& entry : egress.deny) rules.push_back({Action::deny, target_of(entry, "deny")});
  std::vector<model::Rule> inspected;
  bool opens_internet = egress.default_action == Action::allow;
  for (const json::value& entry : egress.allow) {
    std::string target = target_of(entry, "allow");
    const std::string lower = sys::to_lower(target);
    const bool is_opaque = lower.starts_with("passthrough://") || lower.starts_with("tcp://");
    opens_internet = opens_internet || is_every_host(target);
    if (!is_every_host(target)) (is_opaque ? rules : inspected).push_back({Action::allow, std::move(target)});
  }
  rules.insert(rules.end(), inspected.begin(), inspected.end());
  for (const json::value& entry : egress.deny_unless_allowed)
    rules.push_back({Action::deny, target_of(entry, "deny_unless_allowed")});
  if (opens_internet) rules.push_back({Action::allow, "*"});
  return rules;
}

void add_credential_rule(const json::value& source, model::NetworkPolicy& policy) {
  const auto rule = sys::from_json_strictly<CredentialRule>(source, "network_credential_rules");
  const auto destination = sys::from_json_strictly<RuleDestination>(rule.destination, "destination");
  const std::string path = destination.path_prefix.value_or("");
  if (rule.credential_header_bindings.empty() || rule.supported_http_methods.empty())
    refuse_policy("a credential rule needs at least one binding and one method");
  const auto is_method = [](const std::string& text) {
    return !text.empty() && text.size() <= 32 && sys::is_word(text, "-");
  };
  if (rule.supported_http_methods.size() > 32 || !std::ranges::all_of(rule.supported_http_methods, is_method))
    refuse_policy("`supported_http_methods` must be up to 32 methods, such as \"GET\"");
  if (policy.credentials.size() + rule.credential_header_bindings.size() > model::kMaxCredentials)
    refuse_policy(fmt::format("a network policy may have at most {} credentials", model::kMaxCredentials));
  if (rule.rule_id.size() > 256) refuse_policy("`rule_id` may have at most 256 bytes");
  if (destination.exact_host.size() > 1024 ||
      destination.exact_host.find_first_of(" \t:/*") != std::string::npos)
    refuse_policy("`exact_host` must be one host's name");
  if ((!path.empty() && !path.starts_with('/')) || path.size() > 2048 ||
      path.find_first_of("*%") != std::string::npos)
    refuse_policy("`path_prefix` must begin with /, and may have at most 2048 bytes, and no * or %");
  const std::string to =
      fmt::format("{} https://{}:{}{}", fmt::join(rule.supported_http_methods, ","), destination.exact_host,
                  destination.port, boost::replace_all_copy(path, " ", "%20"));
  for (const json::value& entry : rule.credential_header_bindings) {
    const auto binding = sys::from_json_strictly<HeaderBinding>(entry, "credential_header_bindings");
    policy.credentials.push_back({.secret = binding.credential_reference_id,
                                  .to = to,
                                  .header = binding.header_name,
                                  .label = rule.rule_id});
  }
}

void show_credential_rule(const model::Credential& credential, const model::Credential* previous,
                          json::array& rules) {
  if (previous == nullptr || previous->label != credential.label || previous->to != credential.to) {
    const model::Target to = model::Target::parse(credential.to.value());
    const std::string_view text = *credential.to;
    const std::string_view host = text.substr(text.find("://") + 3);
    json::object destination{{"exact_host", host.substr(0, host.find(':'))}};
    if (to.ports->first != 443) destination["port"] = to.ports->first;
    if (!to.path.empty()) destination["path_prefix"] = to.path;
    rules.push_back({{"rule_id", *credential.label},
                     {"destination", destination},
                     {"credential_header_bindings", json::array()},
                     {"supported_http_methods", sys::to_json(to.methods)}});
  }
  rules.back()
      .at("credential_header_bindings")
      .as_array()
      .push_back(sys::to_json(HeaderBinding{*credential.header, credential.secret}));
}

json::object show_credential(const model::Credential& credential) {
  json::object entry{{"secret", credential.secret}};
  if (credential.to) entry["to"] = *credential.to;
  if (credential.env) entry["env"] = *credential.env;
  if (credential.header) entry.insert({{"header", *credential.header}, {"format", credential.format}});
  if (credential.aws_sigv4) entry["aws_sigv4"] = true;
  if (credential.allow_other_credentials) entry["allow_other_credentials"] = true;
  return entry;
}

// A null keeps the value that the sandbox has.
void add_header_rules(const PolicyDocument& given, model::NetworkPolicy& policy) {
  for (const auto& [host, headers] : given.header_rules) {
    model::HeaderRule& rule = policy.header_rules.emplace_back(model::HeaderRule{.host = host});
    for (const auto& [name, value] : headers) {
      model::RuleHeader& header = rule.headers.emplace_back(model::RuleHeader{.name = name});
      if (!value.is_null()) sys::read_json(value, header.text.value, "header_rules");
    }
  }
}

json::object show_header_rules(const std::vector<model::HeaderRule>& rules) {
  json::object shown;
  for (const model::HeaderRule& rule : rules) {
    json::object& headers = shown[rule.host].emplace_object();
    for (const model::RuleHeader& header : rule.headers) headers[header.name] = nullptr;
  }
  return shown;
}

}  // namespace

model::NetworkPolicy parse_network_policy(const json::value& document) {
  PolicyDocument given;
  sys::read_json(document, given, "network_policy");
  if (given.version != "v1") sys::throw_wrong_shape("version", R"("v1")");
  model::NetworkPolicy policy;
  policy.rules = rules_of(sys::from_json_strictly<EgressPart>(given.egress, "egress"));
  if (given.tls_interception == Interception::off) policy.passthrough.emplace_back("*");
  for (const json::value& entry : given.tls_interception_exemptions)
    policy.passthrough.push_back(target_of(entry, "tls_interception_exemptions"));
  for (const json::value& rule : given.network_credential_rules) add_credential_rule(rule, policy);
  for (const json::value& source : given.credentials) {
    auto entry = sys::from_json_strictly<CredentialEntry>(source, "credentials");
    policy.credentials.push_back({.secret = std::move(entry.secret),
                                  .to = std::move(entry.to),
                                  .env = std::move(entry.env),
                                  .header = std::move(entry.header),
                                  .format = std::move(entry.format),
                                  .aws_sigv4 = entry.aws_sigv4,
                                  .allow_other_credentials = entry.allow_other_credentials,
                                  .value = std::move(entry.value)});
  }
  add_header_rules(given, policy);
  if (!given.proxy.is_null()) {
    const auto proxy = sys::from_json_strictly<ProxyEntry>(given.proxy, "proxy");
    policy.proxy = model::SandboxProxy{proxy.address, proxy.username, {.value = proxy.password}};
    if (!proxy.tls.is_null()) policy.proxy->tls = sys::from_json_strictly<model::ProxyTls>(proxy.tls, "tls");
  }
  policy.workload_tokens = std::move(given.workload_tokens);
  return policy;
}

json::object view(const model::NetworkPolicy& policy) {
  json::object egress{{"default_action", "deny"}, {"allow", json::array()}, {"deny", json::array()}};
  json::array yielding;
  for (const model::Rule& rule : policy.rules) {
    if (rule.action == Action::allow && is_every_host(rule.target)) {
      egress["default_action"] = "allow";
    } else if (rule.action == Action::deny && !egress.at("allow").as_array().empty()) {
      yielding.push_back(entry_for(rule.target));
    } else {
      egress[sys::name_of(rule.action)].as_array().push_back(entry_for(rule.target));
    }
  }
  if (!yielding.empty()) egress["deny_unless_allowed"] = std::move(yielding);
  json::object document{{"version", "v1"}, {"egress", egress}, {"tls_interception", "on"}};
  json::array exemptions;
  for (const std::string& host : policy.passthrough) {
    if (host == "*") {
      document.erase("tls_interception");
    } else {
      exemptions.push_back(entry_for(host));
    }
  }
  json::array rules;
  json::array credentials;
  const model::Credential* previous = nullptr;
  for (const model::Credential& credential : policy.credentials) {
    if (credential.label) show_credential_rule(credential, std::exchange(previous, &credential), rules);
    if (!credential.label) credentials.push_back(show_credential(credential));
  }
  if (!exemptions.empty()) document["tls_interception_exemptions"] = std::move(exemptions);
  if (!rules.empty()) document["network_credential_rules"] = std::move(rules);
  if (!credentials.empty()) document["credentials"] = std::move(credentials);
  if (!policy.header_rules.empty()) document["header_rules"] = show_header_rules(policy.header_rules);
  if (const auto& proxy = policy.proxy)
    document["proxy"] = {
        {"address", proxy->address}, {"username", proxy->user}, {"tls", sys::to_json(proxy->tls)}};
  if (!policy.workload_tokens.empty()) document["workload_tokens"] = sys::to_json(policy.workload_tokens);
  return document;
}

}  // namespace paddock::api::native
