#include "cli/parser/parser.h"

#include "cli/context.h"

namespace paddock::cli {

namespace {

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

  const auto [run_app, run] =
      add_command<Run>(app, "run", "Run a command in a new sandbox, then delete it", chosen);
  add_sandbox_options(run_app, run.sandbox);
  add_command_options(run_app, run.command);

  const auto [serve_app, serve] =
      add_command<Serve>(app, "serve", "Serve the API, and keep VMs warm", chosen);
  serve_app.add_option("--listen", serve.listen, "The address (127.0.0.1:8080)")->type_name("HOST:PORT");

  const auto [create_app, create] =
      add_command<Create>(app, "create", "Create a sandbox, and print its id", chosen);
  add_sandbox_options(create_app, create.sandbox);
  add_idle_options(create_app, create.sandbox.idle);

  const auto [exec_app, exec] = add_command<Exec>(app, "exec", "Run a command in a sandbox", chosen);
  exec_app.add_option("id", exec.id, "The sandbox")->required();
  add_env(exec_app, exec.command.env);
  add_command_options(exec_app, exec.command);

  const auto [list_app, list] = add_command<List>(app, "ls", "List sandboxes, newest first", chosen);
  list_app.add_option("--state", list.states, "Only those in this state, or in any of these")
      ->type_name("STATE")
      ->allow_extra_args(false);
  add_metadata(list_app, list.metadata, "Only those that have this, and all others given");
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [inspect_app, inspect] = add_command<Inspect>(app, "inspect", "Print a sandbox as JSON", chosen);
  inspect_app.add_option("id", inspect.id, "The sandbox")->required();
  inspect_app.add_flag("--json")->description("The default");

  const auto [remove_app, remove] =
      add_command<Remove>(app, "rm", "Delete sandboxes and their disks", chosen);
  remove_app.add_option("ids", remove.ids, "The sandboxes")->required();

  add_guest_commands(app, chosen);
  add_port_commands(app, chosen);
  add_state_commands(app, chosen);
  add_copy_commands(app, chosen);
  add_snapshot_commands(add_group(app, "snapshot", "List, label, delete, export and schedule snapshots"),
                        chosen);
  add_disk_commands(app, chosen);
  add_egress_commands(add_group(app, "egress", "See and change what sandboxes can reach"), chosen);
  add_secret_commands(add_group(app, "secret", "Keep credentials that guests use and never see"), chosen);
  add_template_commands(app, chosen);
  add_volume_commands(app, chosen);
  add_tenant_commands(app, chosen);
  add_mcp_command(app, chosen);
  add_command<Env>(app, "env", "Print the shell's export lines for the running server", chosen);
  add_command<Doctor>(app, "doctor", "Check this machine, and say how to fix what is missing", chosen);

  add_completion_command(app);
  add_examples(app);
  if (argc > 1 && all[1] == "__complete") return complete(app, std::span(all).subspan(2));

  try {
    app.parse(static_cast<int>(separator - all.begin()), argv);
    if (std::holds_alternative<Exit>(chosen)) throw CLI::CallForHelp();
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
