#include <cmath>

#include "cli/parser/parser.h"
#include "model/limits.h"
#include "sys/text.h"

namespace paddock::cli {

std::optional<std::uint64_t> parse_mib(std::string_view text) {
  const std::size_t unit_at = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = sys::to_lower(text.substr(unit_at));
  const auto number = sys::parse_number<double>(text.substr(0, unit_at));
  double scale = 1;
  for (const std::string prefix : {"m", "g", "t"}) {
    if (number && (unit.empty() || unit == prefix || unit == prefix + "b" || unit == prefix + "ib")) {
      return static_cast<std::uint64_t>(std::min(std::ceil(*number * scale), 1e12));
    }
    scale *= 1024;
  }
  return std::nullopt;
}

CLI::App& add_group(CLI::App& parent, const char* name, const char* summary) {
  return *parent.add_subcommand(name, summary)->require_subcommand(0, 1);
}

void add_size(CLI::App& command, const std::string& name, std::optional<std::uint64_t>& mib,
              const char* help) {
  const auto store = [&mib, name](const std::string& text) {
    mib = parse_mib(text);
    if (!mib) throw CLI::ValidationError(name, sys::quote(text) + " is not a size such as 512M or 2G");
  };
  command.add_option_function<std::string>(name, store, help)->type_name("SIZE");
}

void add_size_options(CLI::App& command, SizeOptions& size) {
  command.add_option("--cpus", size.cpus, "Virtual CPUs (2)")->type_name("N");
  add_size(command, "--memory", size.memory_mib, "Memory (1G)");
  add_size(command, "--disk", size.disk_mib, "Writable disk, which takes space only as it fills (20G)");
}

void add_env(CLI::App& command, std::vector<std::string>& env) {
  command.add_option("-e,--env", env, "Set a variable; without =VALUE, pass on your own")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
}

void add_metadata(CLI::App& command, std::vector<std::string>& metadata, const char* help) {
  command.add_option("--metadata", metadata, help)->type_name("KEY=VALUE")->allow_extra_args(false);
}

void add_network_options(CLI::App& command, NetworkOptions& options) {
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* type,
                            const char* help) {
    command.add_option(name, list, help)->type_name(type)->allow_extra_args(false);
  };
  add_list("--allow", options.allow, "RULE",
           "Allow HOST[:PORT], *.DOMAIN, a CIDR range, a profile such as @pypi, or @public");
  add_list("--deny", options.deny, "RULE", "Deny it, whatever else allows it");
  add_list("--secret", options.secrets, "VAR@HOST",
           "Send your VAR to HOST, and give the guest a placeholder; VAR=NAME uses a stored secret");
  command.add_option("--policy", options.policy_file, "A network policy in JSON, which these flags add to")
      ->type_name("FILE");
}

std::string check_duration(const std::string& text) {
  return model::parse_duration(text) ? "" : sys::quote(text) + " is not a duration such as 30s, 5m or 2h";
}

void add_idle_options(CLI::App& command, IdleOptions& options) {
  auto* idle =
      command
          .add_option("--idle", options.stages,
                      "When unused for so long: pause, suspend, stop or delete, as in suspend:10m; or never")
          ->type_name("ACTION:DURATION")
          ->allow_extra_args(false);
  command.add_flag("--no-auto-wake", options.no_auto_wake, "With --idle: a command does not wake it")
      ->needs(idle);
}

CLI::Option* add_from_disk(CLI::App& command, bool& from_disk) {
  return command.add_flag("--from-disk", from_disk, "Boot from the saved disk, without the saved memory");
}

void add_sandbox_options(CLI::App& command, SandboxOptions& options) {
  auto* from_template =
      command.add_option("--template", options.template_ref, "The template to start from (base)")
          ->type_name("NAME");
  command.add_option("--snapshot", options.snapshot, "A snapshot to start from instead")
      ->type_name("ID")
      ->excludes(from_template);
  command
      .add_option("--image", options.image, "A container image to start from instead, imported at first use")
      ->type_name("IMAGE")
      ->excludes("--template", "--snapshot");
  add_from_disk(command, options.from_disk)->needs("--snapshot");
  command.add_option("--name", options.name, "A label for listings");
  add_metadata(command, options.metadata, "A note to find it by, with `paddock ls --metadata`");
  add_size_options(command, options.size);
  command.add_option("-v,--volume", options.volumes, "Mount a volume, by its name or id")
      ->type_name("VOLUME:PATH[:ro]")
      ->allow_extra_args(false);
  add_copy_option(command, options.copies);
  add_env(command, options.env);
  add_network_options(command, options.network);
}

void add_place_options(CLI::App& command, std::optional<std::string>& cwd, std::optional<std::string>& user) {
  command.add_option("-w,--cwd", cwd, "The working directory (the template's, or the user's home)")
      ->type_name("DIR");
  command.add_option("-u,--user", user, "The account to run as (the template's)")->type_name("NAME");
}

void add_command_options(CLI::App& command, CommandOptions& options) {
  add_place_options(command, options.cwd, options.user);
  command.add_flag("-t,--tty", options.wants_terminal, "Give the command a terminal, and make yours raw");
  command.add_flag("-i,--interactive")->description("Pass on stdin, which is the default");
  command.add_option("--timeout", options.timeout, "Kill the command and its children after, say, 30s or 5m")
      ->type_name("DURATION")
      ->check(check_duration);
  command.prefix_command();
  command.footer("The command comes last, after --.");
}

}  // namespace paddock::cli
