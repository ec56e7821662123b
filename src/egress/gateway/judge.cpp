#include "egress/gateway/judge.h"

#include "egress/gateway/addresses.h"
#include "model/network_rules.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

using model::Action;
using model::Scheme;
using HostKind = model::HostPattern::Kind;

bool is_web_port(std::uint16_t port) { return port == 80 || port == 443; }

bool is_by_name(const model::Target& target) {
  return target.host.kind == HostKind::name || target.host.kind == HostKind::subdomains;
}

bool covers_port(const model::Target& target, Action action, std::uint16_t port) {
  if (target.ports) return target.ports->contains(port);
  if (target.scheme != Scheme::unstated) return port == (target.scheme == Scheme::http ? 80 : 443);
  return action == Action::deny || !is_by_name(target) || is_web_port(port);
}

Treatment treatment_by(const model::Target& target, std::uint16_t port) {
  using Tls = Treatment::Tls;
  if (target.scheme == Scheme::tcp) return {};
  if (target.scheme == Scheme::passthrough) return {is_by_name(target) ? Tls::check_name : Tls::screen, true};
  if (target.scheme != Scheme::unstated || target.is_narrow()) return {Tls::terminate, true};
  return is_by_name(target) ? Treatment{Tls::terminate, is_web_port(port)} : Treatment{};
}

Ruling under_ceiling(Ruling ours, const Ruling& ceiling) {
  if (!ceiling.allowed && (ours.allowed || ours.rule.empty()))
    return {.reason = model::Reason::ceiling, .rule = ceiling.rule};
  ours.treatment = ours.treatment.with(ceiling.treatment);
  ours.depends_on_request = ours.depends_on_request || ceiling.depends_on_request;
  ours.by_public_rule = ours.by_public_rule && ceiling.by_public_rule;
  return ours;
}

}  // namespace

std::string Destination::text() const {
  return name.empty() ? sys::IpEndpoint{*address, port}.text() : fmt::format("{}:{}", name, port);
}

bool covers_host(const model::HostPattern& pattern, const Destination& destination) {
  if (pattern.kind == HostKind::public_internet)
    return !destination.address || is_public(*destination.address);
  if (pattern.kind == HostKind::range)
    return destination.address && pattern.range.contains(*destination.address);
  return pattern.covers_name(destination.name);
}

bool covers_request(const model::Target& target, const RequestFacts& request, Action action) {
  const bool denies = action == Action::deny;
  const auto is_method = [&](const std::string& method) {
    return denies ? sys::equal_in_any_case(method, *request.method) : method == *request.method;
  };
  if (!target.methods.empty() && !(request.method ? std::ranges::any_of(target.methods, is_method) : denies))
    return false;
  if (target.path.empty()) return true;
  if (!request.path || !denies) return request.path ? target.covers_path(*request.path) : denies;
  // Some servers ignore case, and a final slash.
  const model::Target folded{.path = sys::to_lower(target.path)};
  const std::string path = sys::to_lower(*request.path);
  return folded.covers_path(path) || folded.covers_path(path + "/") ||
         (path.ends_with('/') && folded.covers_path(std::string_view(path).substr(0, path.size() - 1)));
}

RuleList::RuleList(const std::vector<model::Rule>& rules, const model::Profiles& profiles, bool is_ceiling)
    : is_ceiling_(is_ceiling) {
  for (model::Rule& rule : model::expand(rules, profiles)) {
    model::Target target = model::Target::parse(rule.target);
    if (is_by_name(target) && (rule.action == Action::deny || target.is_narrow())) singles_out_names_ = true;
    entries_.push_back({rule.action, std::move(target), std::move(rule.target)});
  }
}

RuleList RuleList::ceiling_of(const Settings& settings) {
  std::vector<model::Rule> rules;
  rules.reserve(settings.deny.size());
  for (const std::string& target : settings.deny) rules.push_back({Action::deny, target});
  for (const std::string& target : settings.ceiling.value_or(std::vector<std::string>{"*"}))
    rules.push_back({Action::allow, target});
  return {rules, settings.profiles, true};
}

bool RuleList::covers(const Entry& entry, const Destination& destination) const {
  const model::HostPattern& host = entry.target.host;
  if (host.kind == HostKind::public_internet && (is_ceiling_ || entry.action == Action::deny)) return true;
  // People write 0.0.0.0/0 for everything. Denied, it must stop lookups and IPv6 as well.
  if (host.kind == HostKind::range && entry.action == Action::deny && host.range.is_all_of_v4()) return true;
  return covers_host(host, destination);
}

Ruling RuleList::lookup(const std::string& name) const {
  const Destination destination{.name = name};
  for (const Entry& entry : entries_) {
    const model::Target& target = entry.target;
    const bool has_all_ports = target.ports ? target.ports->last - target.ports->first == UINT16_MAX - 1
                                            : target.scheme == Scheme::unstated;
    const bool allows = entry.action == Action::allow;
    if (!covers(entry, destination) || (!allows && (target.is_narrow() || !has_all_ports))) continue;
    return {.allowed = allows,
            .reason = model::Reason::rule,
            .rule = entry.text,
            .by_public_rule = target.host.kind == HostKind::public_internet};
  }
  return {};
}

Ruling RuleList::judge(const Destination& destination, const RequestFacts* request) const {
  Ruling ruling;
  for (const Entry& entry : entries_) {
    if (!covers_port(entry.target, entry.action, destination.port) || !covers(entry, destination)) continue;
    const bool allows = entry.action == Action::allow;
    const bool narrow = entry.target.is_narrow();
    ruling.depends_on_request = ruling.depends_on_request || narrow;
    const bool decides =
        !narrow || (request != nullptr && covers_request(entry.target, *request, entry.action));
    // An allow that is for some requests keeps the connection open, whatever follows.
    if ((allows && (decides || request == nullptr)) || (decides && !ruling.allowed)) {
      ruling.allowed = allows;
      ruling.reason = model::Reason::rule;
      ruling.rule = entry.text;
      ruling.names_the_host = is_by_name(entry.target);
      ruling.treatment = treatment_by(entry.target, destination.port);
    }
    if (decides) break;
  }
  if (ruling.depends_on_request)
    ruling.treatment = ruling.treatment.with({Treatment::Tls::terminate, is_web_port(destination.port)});
  return ruling;
}

Judge::Judge(const model::NetworkPolicy& policy, const model::Profiles& profiles, const RuleList& ceiling)
    : rules_(policy.rules, profiles, false), ceiling_(&ceiling) {
  for (const std::string& host : policy.passthrough) passthrough_.push_back(model::Target::parse(host).host);
}

Ruling Judge::lookup(const std::string& name) const {
  return under_ceiling(rules_.lookup(name), ceiling_->lookup(name));
}

Ruling Judge::judge(const Destination& destination, const RequestFacts* request) const {
  using Tls = Treatment::Tls;
  Ruling ruling = rules_.judge(destination, request);
  const auto exempts = [&](const model::HostPattern& host) { return covers_host(host, destination); };
  if (ruling.treatment.tls == Tls::terminate && !ruling.depends_on_request && !destination.name.empty() &&
      std::ranges::any_of(passthrough_, exempts))
    ruling.treatment.tls = Tls::check_name;
  ruling = under_ceiling(ruling, ceiling_->judge(destination, request));
  const bool asked_for_tcp = ruling.rule.find("tcp://") != std::string_view::npos;
  if (ceiling_->singles_out_names() || (rules_.singles_out_names() && !asked_for_tcp))
    ruling.treatment = ruling.treatment.with({Tls::screen, false});
  return ruling;
}

}  // namespace paddock::egress
