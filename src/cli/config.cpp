#include "cli/config.h"

#include "cli/setters.h"
#include "http/client.h"
#include "sys/ip.h"
#include "sys/process.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

fs::path user_folder(const char* own_variable, const char* xdg_variable, const char* below_home) {
  if (const auto own = environment_variable(own_variable)) return fs::absolute(*own).lexically_normal();
  if (const auto xdg = environment_variable(xdg_variable); xdg && xdg->starts_with('/'))
    return fs::path(*xdg) / "paddock";
  if (const auto home = environment_variable("HOME")) return fs::absolute(*home) / below_home / "paddock";
  throw Error(ErrorKind::failed_precondition, "set HOME or {}", own_variable);
}

Setters setters_for(Config& config) {
  return {
      {"engine",
       text_setting(config.engine, {"auto", engine::kFirecracker, engine::kQemuKvm, engine::kQemuEmulated})},
      {"listen", text_setting(config.listen)},
      {"public_url", text_setting(config.public_url)},
      {"ingress.domain", text_setting(config.ingress_domain)},
      {"ingress.allow_public", optional_setting(config.allows_public_ports, flag_setting)},
      {"tls.certificate", path_setting(config.certificate_file)},
      {"tls.key", path_setting(config.certificate_key_file)},
      {"pool.size", number_setting<std::size_t>(config.node.pool_size, 0, 1024)},
      {"pool.memory_mib", optional_setting(config.node.pool_memory_mib,
                                           [](std::uint64_t& value) {
                                             return number_setting<std::uint64_t>(value, 0, 1U << 30);
                                           })},
      {"pool.demand_span", duration_setting(config.node.pool_demand_span)},
      {"templates.builds_at_once", number_setting<std::size_t>(config.control.builds_at_once, 1, 256)},
      {"templates.build_timeout", duration_setting(config.control.build_patience)},
      {"templates.max_image_mib", number_setting(config.control.largest_image_mib, 1U, 1U << 20)},
      {"admission.memory_overcommit", number_setting(config.node.memory_overcommit, 0.01, 1000.0)},
      {"admission.queue_timeout", duration_setting(config.node.admission_patience)},
      {"limits.max_cpus", number_setting(config.control.largest.cpus, 1U, 128U)},
      {"limits.max_memory_mib", number_setting(config.control.largest.memory_mib, 512U, 1U << 20)},
      {"limits.max_disk_mib", number_setting(config.control.largest.disk_mib, 1U, 1U << 22)},
      {"limits.disk_mib_per_second", number_setting(config.node.rate_limits.disk_mib_per_second, 0.1, 1e6)},
      {"limits.disk_operations_per_second",
       number_setting(config.node.rate_limits.disk_operations_per_second, 10.0, 1e8)},
      {"limits.network_mib_per_second",
       number_setting(config.node.rate_limits.network_mib_per_second, 0.01, 1e6)},
      {"limits.cgroup", path_setting(config.node.cgroup)},
      {"limits.guest_silence", duration_setting(config.node.guest_patience)},
      {"snapshots.keep_disks_for", duration_setting(config.node.keep_disks_for)},
      {"expiry.suspended", optional_setting(config.control.expiry.suspended, duration_setting)},
      {"expiry.snapshots", optional_setting(config.control.expiry.snapshots, duration_setting)},
      {"iam.token_lifetime", duration_setting(config.control.iam.token_lifetime)},
      {"expiry.logs", duration_setting(config.control.expiry.logs)},
      {"templates.unload_after", duration_setting(config.node.unload_after)},
  };
}

void finish_listener_settings(Config& config) {
  if (config.certificate_file.has_value() != config.certificate_key_file.has_value())
    throw Error(ErrorKind::invalid, "`tls.certificate` and `tls.key` go together");
  std::string& domain = config.ingress_domain = sys::to_lower(sys::trim(config.ingress_domain));
  if (domain.starts_with("*.")) domain.erase(0, 2);
  if (domain.ends_with('.')) domain.pop_back();
  if (!sys::is_word(domain, "-."))
    throw Error(ErrorKind::invalid, "`ingress.domain` must be a name, such as \"previews.example.net\"");
  if (config.public_url.empty()) return;
  config.public_url = sys::to_lower(sys::trim(config.public_url));
  if (config.public_url.ends_with('/')) config.public_url.pop_back();
  try {
    const http::Origin origin = http::parse_origin(config.public_url);
    if (domain.empty() && !sys::IpAddress::parse(origin.host)) domain = origin.host;
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "`public_url`: {}", error.what());
  }
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || sys::trim(value).empty()) return std::nullopt;
  return std::string(sys::trim(value));
}

std::string read_key_file(const fs::path& file) {
  const std::string text = sys::read_file(file);
  const std::string_view key = sys::trim(sys::without_byte_order_mark(text));
  if (key.size() >= 32 && sys::is_word(key, "_-")) return std::string(key);
  throw Error(ErrorKind::invalid,
              "{} must hold one key of 32 or more letters and digits (remove it for a new one)",
              file.native());
}

Paths Paths::from_environment() {
  return {.home = user_folder("PADDOCK_HOME", "XDG_DATA_HOME", ".local/share"),
          .cache = user_folder("PADDOCK_CACHE", "XDG_CACHE_HOME", ".cache"),
          .agent = sys::own_program().parent_path() / "paddock-guest"};
}

Config Config::parse(std::string_view text, const std::string& origin) {
  Config config;
  try {
    Setters setters = setters_for(config);
    for (const auto more : {egress_setters, tenant_setters, volume_setters}) setters.merge(more(config));
    apply_table(toml::parse(text), "", setters);
    finish_egress_settings(config);
    finish_listener_settings(config);
    if (const Duration life = config.control.iam.token_lifetime; life < 2s || life > 12h)
      throw Error(ErrorKind::invalid, "`iam.token_lifetime` must be from 2s to 12h");
  } catch (const Error& error) {
    const std::string_view line = error.detail("line");
    throw Error(ErrorKind::invalid, "{}{}{}: {}", origin, line.empty() ? "" : ", line ", line, error.what());
  } catch (const toml::parse_error& error) {
    throw Error(ErrorKind::invalid, "{}, line {}: {}", origin, error.source().begin.line,
                error.description());
  }
  return config;
}

Config Config::load(const Paths& paths) {
  Config config = parse(sys::read_file_if_exists(paths.config_file()).value_or(""), paths.config_file());
  config.node.cache_folder = paths.cache;
  config.node.agent_program = paths.agent;
  return config;
}

}  // namespace paddock::cli
