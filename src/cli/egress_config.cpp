#include "cli/config.h"
#include "cli/setters.h"
#include "model/network_rules.h"
#include "model/target.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

using Wanted = std::optional<std::string>;

std::function<void(const std::string&)> each_must_be(const char* wanted, bool (*holds)(std::string_view)) {
  return [wanted, holds](const std::string& item) {
    if (!holds(item)) throw Error(ErrorKind::invalid, "{} is not {}", sys::quote(item), wanted);
  };
}

void check_rule(const std::string& rule) {
  if (!rule.starts_with('@')) model::Target::parse(rule);
}

Wanted read_profiles(const toml::node& node, model::Profiles& profiles) {
  if (!node.is_table()) return "a table of lists of rules";
  for (const auto& [key, rules] : *node.as_table()) {
    const std::string name = sys::to_lower(key.str());
    if (name.empty() || !sys::is_word(name, "-_") || "@" + name == model::kPublicProfile)
      throw Error(ErrorKind::invalid, "{} cannot be a profile's name", sys::quote(name));
    const auto check = [](const std::string& rule) { model::Target::parse(rule); };
    if (list_setting(profiles[name], check)(rules)) return "a table of lists of rules";
  }
  return std::nullopt;
}

control::SecretSource read_source(std::string_view key, const toml::node& node) {
  control::SecretSource source{.name = sys::to_lower(key)};
  model::validate_secret_name(source.name);
  const std::string prefix = fmt::format("secrets.{}.", key);
  const Setters setters{
      {prefix + "file", path_setting(source.file)},
      {prefix + "command", list_setting(source.command)},
      {prefix + "tenants", list_setting(source.tenants)},
      {prefix + "destinations", list_setting(source.destinations, model::validate_secret_destination)},
      {prefix + "arn", optional_setting(source.arn, [](std::string& arn) { return text_setting(arn); })},
      {prefix + "refresh", duration_setting(source.refresh)},
  };
  if (node.is_table()) apply_table(*node.as_table(), prefix, setters);
  if (source.file.has_value() == !source.command.empty() || source.tenants.empty() ||
      source.destinations.empty())
    throw Error(ErrorKind::invalid, "{} needs `tenants`, `destinations`, and either `file` or `command`",
                source.name);
  if (source.refresh == Duration{}) source.refresh = source.file ? 1s : 60s;
  return source;
}

Wanted read_sources(const toml::node& node, std::vector<control::SecretSource>& sources) {
  if (!node.is_table()) return "a table for each secret, as in [secrets.NAME]";
  for (const auto& [key, source] : *node.as_table()) sources.push_back(read_source(key.str(), source));
  return std::nullopt;
}

}  // namespace

Setters egress_setters(Config& config) {
  egress::Settings& settings = config.node.egress;
  const auto is_range = [](std::string_view text) { return sys::IpRange::parse(text).has_value(); };
  const auto is_absolute = [](std::string_view text) { return text.starts_with('/'); };
  const auto read_proxy = [&settings](const toml::node& node) -> Wanted {
    settings.proxy = node.value_or(std::string());
    if (egress::ProxyUrl::parse(*settings.proxy)) return std::nullopt;
    return "http://HOST:PORT or socks5://HOST:PORT, perhaps with USER:PASSWORD@";
  };
  return {
      {"egress.resolvers", list_setting(settings.resolvers, each_must_be("ADDRESS or ADDRESS:PORT",
                                                                         egress::is_resolver_address))},
      {"egress.trust_ca_files",
       list_setting(settings.trust_ca_files, each_must_be("an absolute path", is_absolute))},
      {"egress.allow_private",
       list_setting(settings.allow_private, each_must_be("an address or a CIDR range", is_range))},
      {"egress.ceiling",
       optional_setting(settings.ceiling, [](auto& rules) { return list_setting(rules, check_rule); })},
      {"egress.deny", list_setting(settings.deny, check_rule)},
      {"egress.profiles",
       [&config](const toml::node& node) { return read_profiles(node, config.control.profiles); }},
      {"egress.proxy", read_proxy},
      {"egress.proxy_resolves_names", flag_setting(settings.proxy_resolves_names)},
      {"egress.max_connections", number_setting<std::size_t>(settings.max_connections, 1, 65'536)},
      {"secrets",
       [&config](const toml::node& node) { return read_sources(node, config.control.secret_sources); }},
  };
}

void finish_egress_settings(Config& config) {
  egress::Settings& settings = config.node.egress;
  settings.profiles = config.control.profiles;
  settings.bytes_per_second =
      static_cast<std::uint64_t>(config.node.rate_limits.network_mib_per_second * kMiB);
  if (settings.proxy_resolves_names && !settings.proxy)
    throw Error(ErrorKind::invalid, "`egress.proxy_resolves_names` needs `egress.proxy`");
  model::NetworkPolicy ceiling;
  for (const auto& rules : {settings.deny, settings.ceiling.value_or(std::vector<std::string>())}) {
    for (const std::string& rule : rules) ceiling.rules.push_back({.target = rule});
  }
  model::validate(ceiling, settings.profiles);
}

}  // namespace paddock::cli
