#include "api/e2b/egress.h"

#include "control/sealed_texts.h"
#include "model/network_rules.h"
#include "model/target.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr const char* kAllTraffic = "0.0.0.0/0";
// E2B's "*" is any name, and names count on these two ports only.
constexpr const char* kAnyNameInHttp = "*:80";
constexpr const char* kAnyNameInHttps = "*:443";
constexpr const char* kWithheldValue = "********";

struct ProxyTlsOption {
  bool enabled = false;
  std::optional<std::string> serverName;
  std::optional<std::string> caCert;
};
BOOST_DESCRIBE_STRUCT(ProxyTlsOption, (), (enabled, serverName, caCert))

struct ProxyOption {
  std::string address;
  std::string username;
  std::string password;
  ProxyTlsOption tls;
};
BOOST_DESCRIBE_STRUCT(ProxyOption, (), (address, username, password, tls))

struct HostRuleOption {
  json::value transform;
};
BOOST_DESCRIBE_STRUCT(HostRuleOption, (), (transform))

struct TransformOption {
  std::map<std::string, std::string> headers;
};
BOOST_DESCRIBE_STRUCT(TransformOption, (), (headers))

struct OutboundOptions {
  std::vector<std::string> allowOut;
  std::vector<std::string> denyOut;
  std::vector<std::string> dnsServers;  // They need no rule: the gateway answers port 53 at every address.
  std::map<std::string, std::vector<json::value>> rules;
  json::value egressProxy;
  bool allow_internet_access = true;
};
BOOST_DESCRIBE_STRUCT(OutboundOptions, (),
                      (allowOut, denyOut, dnsServers, rules, egressProxy, allow_internet_access))

struct IamTokenOption {
  std::string audience;
  std::string tokenType;
};
BOOST_DESCRIBE_STRUCT(IamTokenOption, (), (audience, tokenType))

struct IamOption {
  std::map<std::string, IamTokenOption> tokens;
};
BOOST_DESCRIBE_STRUCT(IamOption, (), (tokens))

struct NewEgressOptions {
  OutboundOptions network;
  bool allow_internet_access = true;
  IamOption iam;
};
BOOST_DESCRIBE_STRUCT(NewEgressOptions, (), (network, allow_internet_access, iam))

bool is_all_traffic(std::string_view entry) {
  const auto range = sys::IpRange::parse(entry);
  return range && range->is_all_of_v4();
}

bool is_whole_internet(const model::Rule& rule) {
  return rule.action == model::Action::allow && (rule.target == "*" || rule.target == model::kPublicProfile);
}

// Any rule of ours will do as an entry of `allowOut`, so it need not be a bare name.
bool allows_by_name(const std::string& entry) {
  return entry.starts_with('@') || model::Target::parse(entry).host.kind != model::HostPattern::Kind::range;
}

void tidy_entries(OutboundOptions& options) {
  for (auto* list : {&options.allowOut, &options.denyOut, &options.dnsServers}) {
    for (std::string& entry : *list) entry = std::string(sys::trim(entry));
  }
  for (const std::string& entry : options.denyOut) {
    if (!sys::IpRange::parse(entry))
      throw Error(ErrorKind::invalid, "`denyOut` takes addresses and CIDR ranges, and not {}",
                  sys::quote(entry));
  }
  const auto is_v4 = [](const std::string& entry) {
    const auto address = sys::IpAddress::parse(entry);
    return address && address->is_v4();
  };
  if (options.dnsServers.size() > 10 || !std::ranges::all_of(options.dnsServers, is_v4))
    throw Error(ErrorKind::invalid, "`dnsServers` takes up to 10 IPv4 addresses");
}

// The allows, the denials, and then the public internet unless all is denied. Neither end of that is written
// as 0.0.0.0/0: allowed, it would take in the private ranges that the operator grants, and denied, it is the
// default.
std::vector<model::Rule> outbound_rules_of(OutboundOptions options) {
  tidy_entries(options);
  const bool denies_all =
      std::erase_if(options.denyOut, is_all_traffic) > 0 || !options.allow_internet_access;
  const bool allows_all = std::erase_if(options.allowOut, [](const std::string& entry) {
                            return is_all_traffic(entry) || entry == model::kPublicProfile;
                          }) > 0;
  if (options.allowOut.size() > model::kMaxRules)
    throw Error(ErrorKind::invalid, "`allowOut` may have at most {} rules", model::kMaxRules);
  const bool has_names = std::ranges::count_if(options.allowOut, allows_by_name) > 0;
  if (has_names && !denies_all) {
    throw Error(ErrorKind::invalid,
                "with a domain in `allowOut`, `denyOut` must hold {} (ALL_TRAFFIC), or all else stays open",
                kAllTraffic);
  }

  std::vector<model::Rule> rules;
  std::ptrdiff_t exceptions = 0;
  for (const std::string& entry : options.allowOut) {
    if (entry == "*") rules.push_back({model::Action::allow, kAnyNameInHttp});
    // The first that matches decides, and an exception for one host should hold under a wildcard.
    const std::string lower = sys::to_lower(entry);
    const bool is_exception = lower.starts_with("passthrough://") || lower.starts_with("tcp://");
    rules.insert(is_exception ? rules.begin() + exceptions++ : rules.end(),
                 {model::Action::allow, entry == "*" ? kAnyNameInHttps : entry});
  }
  if (allows_all) options.denyOut.clear();
  for (const std::string& entry : options.denyOut) rules.push_back({model::Action::deny, entry});
  if (allows_all || !denies_all) rules.push_back({model::Action::allow, model::kPublicProfile});
  return rules;
}

model::HeaderRule header_rule_of(const std::string& host, const std::vector<json::value>& entries) {
  model::HeaderRule rule{.host = host};
  for (const json::value& entry : entries) {
    const json::value transform = sys::from_json_strictly<HostRuleOption>(entry, "rules").transform;
    if (transform.is_null()) continue;
    const auto option = sys::from_json_strictly<TransformOption>(transform, "transform");
    for (const auto& [name, value] : option.headers)
      rule.headers.push_back({.name = name, .text = {.value = value}});
  }
  return rule;
}

model::SandboxProxy sandbox_proxy_of(const json::value& source) {
  const auto option = sys::from_json_strictly<ProxyOption>(source, "egressProxy");
  const ProxyTlsOption& tls = option.tls;
  if (!tls.enabled && (tls.serverName || tls.caCert))
    throw Error(ErrorKind::invalid, "`egressProxy.tls` has settings, and is not `enabled`");
  model::SandboxProxy proxy{
      std::string(sys::trim(option.address)), option.username, {.value = option.password}};
  if (tls.enabled) proxy.tls = model::ProxyTls{tls.serverName, tls.caCert};
  return proxy;
}

model::NetworkPolicy outbound_policy_of(const OutboundOptions& options) {
  model::NetworkPolicy policy{.rules = outbound_rules_of(options)};
  for (const auto& [host, entries] : options.rules)
    policy.header_rules.push_back(header_rule_of(host, entries));
  if (!options.egressProxy.is_null()) policy.proxy = sandbox_proxy_of(options.egressProxy);
  return policy;
}

// A viewer learns only that the header is set.
json::value shown_header_value(const Call& call, const model::RuleHeader& header) {
  if (call.caller.role == model::Role::viewer) return kWithheldValue;
  try {
    return json::string(control::open_text(call.services.vault, call.tenant, header.text));
  } catch (const Error&) {
    return kWithheldValue;  // It was sealed under another key, which is no reason to hide the sandbox.
  }
}

json::object describe_header_rules(const Call& call, const std::vector<model::HeaderRule>& rules) {
  json::object shown;
  for (const model::HeaderRule& rule : rules) {
    json::object headers;
    for (const model::RuleHeader& header : rule.headers) {
      if (!header.is_on_request) headers[header.name] = shown_header_value(call, header);
    }
    json::object entry;
    entry["transform"].emplace_object()["headers"] = std::move(headers);
    shown[rule.host].emplace_array().emplace_back(std::move(entry));
  }
  return shown;
}

}  // namespace

model::NetworkPolicy parse_new_egress(const json::object& body) {
  auto options = sys::from_json<NewEgressOptions>(body);
  if (!options.allow_internet_access) options.network.allow_internet_access = false;
  model::NetworkPolicy policy = outbound_policy_of(options.network);
  for (const auto& [name, token] : options.iam.tokens) {
    if (token.tokenType != "JWT-SVID")
      throw Error(ErrorKind::invalid, "the `tokenType` of the token {} must be JWT-SVID", sys::quote(name));
    policy.workload_tokens[name] = token.audience;
  }
  return policy;
}

model::NetworkPolicy parse_egress_update(const json::object& body) {
  return outbound_policy_of(sys::from_json<OutboundOptions>(body));
}

void describe_egress(const Call& call, const model::NetworkPolicy& policy, json::object& details) {
  const bool is_open = std::ranges::any_of(policy.rules, is_whole_internet);
  details["allowInternetAccess"] = is_open;
  const bool allows_any_name = std::ranges::count(policy.rules, kAnyNameInHttp, &model::Rule::target) > 0 &&
                               std::ranges::count(policy.rules, kAnyNameInHttps, &model::Rule::target) > 0;
  json::array allowed;
  json::array denied;
  for (const model::Rule& rule : policy.rules) {
    if (rule.action == model::Action::deny) {
      denied.emplace_back(rule.target);
    } else if (allows_any_name && rule.target == kAnyNameInHttps) {
      allowed.emplace_back("*");
    } else if (!is_whole_internet(rule) && !(allows_any_name && rule.target == kAnyNameInHttp)) {
      allowed.emplace_back(rule.target);
    }
  }
  if (!is_open) denied.emplace_back(kAllTraffic);

  json::value& shown = details["network"];
  json::object& network = shown.is_object() ? shown.get_object() : shown.emplace_object();
  if (!allowed.empty()) network["allowOut"] = std::move(allowed);
  if (!denied.empty()) network["denyOut"] = std::move(denied);
  if (!policy.header_rules.empty()) network["rules"] = describe_header_rules(call, policy.header_rules);
  if (!policy.proxy) return;
  json::object& proxy = network["egressProxy"].emplace_object();
  proxy["address"] = policy.proxy->address;
  if (!policy.proxy->user.empty()) proxy["username"] = policy.proxy->user;
  if (const auto& tls = policy.proxy->tls) {
    json::object& shown_tls = proxy["tls"].emplace_object();
    shown_tls["enabled"] = true;
    if (tls->server_name) shown_tls["serverName"] = *tls->server_name;
  }
}

}  // namespace paddock::api::e2b
