#include "cli/options.h"

#include <CLI/CLI.hpp>

#include "cli/context.h"
#include "model/limits.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// "512M", "1.5G" or "2GiB" as MiB. Units are binary, and a bare number is MiB.
std::optional<std::uint64_t> parse_mib(std::string_view text) {
  const std::size_t unit_at = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = CLI::detail::to_lower(std::string(text.substr(unit_at)));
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

void add_size(CLI::App& command, const std::string& name, std::optional<std::uint64_t>& mib,
              const char* help) {
  const auto store = [&mib, name](const std::string& text) {
    mib = parse_mib(text);
    if (!mib) throw CLI::ValidationError(name, sys::quote(text) + " is not a size such as 512M or 2G");
  };
  command.add_option_function<std::string>(name, store, help)->type_name("SIZE");
}

void add_env(CLI::App& command, std::vector<std::string>& env) {
  command.add_option("-e,--env", env, "Set a variable; without =VALUE, pass on your own")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
}

void add_sandbox_options(CLI::App& command, SandboxOptions& options) {
  command.add_option("--template", options.template_ref, "The template to start from (base)")
      ->type_name("NAME");
  command.add_option("--name", options.name, "A label for listings");
  command.add_option("--cpus", options.cpus, "Virtual CPUs (2)")->type_name("N");
  add_size(command, "--memory", options.memory_mib, "Memory (1G)");
  add_size(command, "--disk", options.disk_mib, "Writable disk, which takes space only as it fills (20G)");
  add_env(command, options.env);
}

void add_command_options(CLI::App& command, CommandOptions& options) {
  command.add_option("-w,--cwd", options.cwd, "The working directory (the user's home)")->type_name("DIR");
  command.add_option("-u,--user", options.user, "The account to run as (user)")->type_name("NAME");
  command.add_option("--timeout", options.timeout, "Kill the command and its children after, say, 30s or 5m")
      ->type_name("DURATION")
      ->check([](const std::string& text) {
        return model::parse_duration(text) ? ""
                                           : sys::quote(text) + " is not a duration such as 30s, 5m or 2h";
      });
  command.prefix_command();
}

// What follows `--` is the guest's business alone, so CLI11 never sees it.
void take_command(const CLI::App& command, const std::vector<std::string>& after_separator,
                  bool has_separator, CommandOptions& options) {
  options.argv = command.remaining();
  if (!options.argv.empty() && options.argv[0].starts_with('-')) throw CLI::ExtrasError({options.argv[0]});
  if (has_separator && !options.argv.empty()) options.argv.emplace_back("--");
  options.argv.insert(options.argv.end(), after_separator.begin(), after_separator.end());
  if (options.argv.empty()) throw CLI::RequiredError("A command, as in `-- echo hello`,");
}

}  // namespace

Invocation parse_arguments(int argc, char** argv) {
  const std::vector<std::string> all(argv, argv + argc);
  const auto separator = std::ranges::find(all, "--");
  const bool has_separator = separator != all.end();
  const std::vector<std::string> guest_argv(separator + (has_separator ? 1 : 0), all.end());

  CLI::App app("Paddock runs each task of an AI agent in its own microVM.", "paddock");
  app.set_version_flag("--version", "paddock " PADDOCK_VERSION);
  app.require_subcommand(0, 1);
  Invocation chosen;
  const auto add = [&](const char* name, const char* summary, auto& options) -> CLI::App& {
    return *app.add_subcommand(name, summary)->final_callback([&] { chosen = options; });
  };

  Run run;
  CLI::App& run_app = add("run", "Run a command in a new sandbox, then delete it", run);
  add_sandbox_options(run_app, run.sandbox);
  add_command_options(run_app, run.command);
  run_app.footer("The command comes last:\n  paddock run --timeout 30s -- python3 -c 'print(6*7)'");

  Serve serve;
  add("serve", "Serve the API, and keep VMs warm", serve)
      .add_option("--listen", serve.listen, "The address (127.0.0.1:8080)")
      ->type_name("HOST:PORT");

  Create create;
  add_sandbox_options(add("create", "Create a sandbox, and print its id", create), create.sandbox);

  Exec exec;
  CLI::App& exec_app = add("exec", "Run a command in a sandbox", exec);
  exec_app.add_option("id", exec.id, "The sandbox")->required();
  add_env(exec_app, exec.command.env);
  add_command_options(exec_app, exec.command);
  exec_app.footer("The command comes last:\n  paddock exec \"$id\" -- sh -c 'ls | wc -l'");

  List list;
  add("ls", "List sandboxes, newest first", list).add_flag("--json", list.json, "Print a JSON array");
  Inspect inspect;
  CLI::App& inspect_app = add("inspect", "Print a sandbox as JSON", inspect);
  inspect_app.add_option("id", inspect.id, "The sandbox")->required();
  inspect_app.add_flag("--json")->description("The default");
  Remove remove;
  add("rm", "Delete sandboxes and their disks", remove)
      .add_option("ids", remove.ids, "The sandboxes")
      ->required();
  Env env;
  add("env", "Print the shell's export lines for the running server", env);
  Doctor doctor;
  add("doctor", "Check this machine, and say how to fix what is missing", doctor);

  try {
    app.parse(static_cast<int>(separator - all.begin()), argv);
    if (app.get_subcommands().empty()) throw CLI::CallForHelp();
    if (auto* options = std::get_if<Run>(&chosen)) {
      take_command(run_app, guest_argv, has_separator, options->command);
    } else if (auto* exec_options = std::get_if<Exec>(&chosen)) {
      take_command(exec_app, guest_argv, has_separator, exec_options->command);
    } else if (!guest_argv.empty()) {
      throw CLI::ExtrasError(guest_argv);
    }
  } catch (const CLI::ParseError& error) {
    const int code = app.exit(error) == 0 ? 0 : kOwnFailure;
    std::cout.flush();
    return Exit{code};
  }
  return chosen;
}

}  // namespace paddock::cli
