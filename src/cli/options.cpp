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
  add_from_disk(command, options.from_disk)->needs("--snapshot");
  command.add_option("--name", options.name, "A label for listings");
  command.add_option("--cpus", options.cpus, "Virtual CPUs (2)")->type_name("N");
  add_size(command, "--memory", options.memory_mib, "Memory (1G)");
  add_size(command, "--disk", options.disk_mib, "Writable disk, which takes space only as it fills (20G)");
  add_env(command, options.env);
  add_network_options(command, options.network);
}

void add_command_options(CLI::App& command, CommandOptions& options) {
  command.add_option("-w,--cwd", options.cwd, "The working directory (the user's home)")->type_name("DIR");
  command.add_option("-u,--user", options.user, "The account to run as (user)")->type_name("NAME");
  command.add_option("--timeout", options.timeout, "Kill the command and its children after, say, 30s or 5m")
      ->type_name("DURATION")
      ->check(check_duration);
  command.prefix_command();
}

// Its options live as long as the parser, and become `chosen` if it is the one named.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& parent, const char* name, const char* summary,
                                           Invocation& chosen) {
  const auto options = std::make_shared<Options>();
  return {*parent.add_subcommand(name, summary)->final_callback([options, &chosen] { chosen = *options; }),
          *options};
}

void add_state_commands(CLI::App& app, Invocation& chosen) {
  for (const auto& [verb, summary] :
       {std::pair{"pause", "Freeze sandboxes, in memory"}, std::pair{"resume", "Let paused sandboxes go on"},
        std::pair{"suspend", "Save sandboxes whole, and free their memory"},
        std::pair{"wake", "Make paused, suspended or stopped sandboxes run"},
        std::pair{"stop", "Shut sandboxes down, and keep their disks"},
        std::pair{"kill", "Stop sandboxes at once, as by a power cut"},
        std::pair{"start", "Boot stopped or failed sandboxes from their disks"}}) {
    const auto [command, change] = add_command<ChangeState>(app, verb, summary, chosen);
    change.verb = verb;
    command.add_option("ids", change.ids, "The sandboxes")->required();
    if (change.verb == "wake") add_from_disk(command, change.without_memory);
  }

  const auto [update_app, update] =
      add_command<Update>(app, "update", "Change a sandbox's size or idle policy", chosen);
  update_app.add_option("id", update.id, "The sandbox")->required();
  update_app.add_option("--cpus", update.cpus, "Virtual CPUs; more than it booted with only while stopped")
      ->type_name("N");
  add_size(update_app, "--memory", update.memory_mib, "Memory; the same holds");
  add_idle_options(update_app, update.idle);

  const auto [timeout_app, timeout] =
      add_command<SetTimeout>(app, "timeout", "Set a sandbox's idle timeout, and restart its clock", chosen);
  timeout_app.add_option("id", timeout.id, "The sandbox")->required();
  timeout_app.add_option("duration", timeout.timeout, "Such as 10m")->required()->check(check_duration);

  const auto [events_app, events] =
      add_command<Events>(app, "events", "Print a sandbox's history, and go on until it is deleted", chosen);
  events_app.add_option("id", events.id, "The sandbox")->required();
  events_app.add_flag("--json", events.json, "Print one object a line");
}

void add_copy_commands(CLI::App& app, Invocation& chosen) {
  const auto [checkpoint_app, checkpoint] =
      add_command<Checkpoint>(app, "checkpoint", "Take a snapshot of a sandbox, and print its id", chosen);
  checkpoint_app.add_option("id", checkpoint.id, "The sandbox")->required();
  checkpoint_app.add_option("--label", checkpoint.label, "A name to roll back to");
  checkpoint_app.add_flag("--disk-only", checkpoint.disk_only, "Leave out the memory");
  checkpoint_app.add_flag("--standalone", checkpoint.standalone,
                          "Read all of it anew, and build on no earlier snapshot");

  const auto [rollback_app, rollback] = add_command<Rollback>(
      app, "rollback", "Put a sandbox back to a snapshot, losing what came after", chosen);
  rollback_app.add_option("id", rollback.id, "The sandbox")->required();
  rollback_app.add_option("snapshot", rollback.snapshot, "Its id or label")->required();
  add_from_disk(rollback_app, rollback.from_disk);

  const auto [fork_app, fork] = add_command<Fork>(
      app, "fork", "Copy a sandbox with its running programs, and print the new ids", chosen);
  fork_app.add_option("id", fork.id, "The sandbox")->required();
  fork_app.add_option("-n,--count", fork.count, "How many children, up to 100 (1)")->type_name("N");
  fork_app.add_option("--name", fork.name, "A label for listings");
  add_env(fork_app, fork.env);
  add_network_options(fork_app, fork.network);
  fork_app.add_flag("--no-network", fork.no_network, "Allow the children nothing")
      ->excludes("--allow", "--deny", "--secret", "--policy");
  add_idle_options(fork_app, fork.idle);
  fork_app.footer(
      "Children get their parent's network policy and secrets, unless these flags give them another.");
}

void add_snapshot_commands(CLI::App& group, Invocation& chosen) {
  const auto [list_app, list] =
      add_command<SnapshotList>(group, "ls", "List snapshots, newest first", chosen);
  list_app.add_option("id", list.sandbox_id, "A sandbox (all)");
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [inspect_app, inspect] =
      add_command<SnapshotInspect>(group, "inspect", "Print a snapshot as JSON", chosen);
  inspect_app.add_option("snapshot", inspect.id, "Its id")->required();
  inspect_app.add_flag("--json")->description("The default");

  const auto [label_app, label] = add_command<SnapshotLabel>(group, "label", "Name a snapshot", chosen);
  label_app.add_option("snapshot", label.id, "Its id")->required();
  label_app.add_option("label", label.label, "Without one, it loses its label");

  const auto [remove_app, remove] = add_command<SnapshotRemove>(group, "rm", "Delete snapshots", chosen);
  remove_app.add_option("snapshots", remove.ids, "Their ids")->required();

  const auto [schedule_app, schedule] =
      add_command<SnapshotSchedule>(group, "schedule", "Take rolling snapshots of a sandbox", chosen);
  schedule_app.add_option("id", schedule.id, "The sandbox")->required();
  schedule_app.add_option("--every", schedule.interval, "While it runs (10m)")
      ->type_name("DURATION")
      ->check(check_duration);
  schedule_app.add_option("--keep", schedule.keep, "How many of the newest stay (6)")->type_name("N");
  schedule_app.add_flag("--with-memory", schedule.with_memory, "Not only of the disk");
  schedule_app.add_flag("--off", schedule.off, "Take no more")
      ->excludes("--every", "--keep", "--with-memory");

  const auto [export_app, exported] =
      add_command<SnapshotExport>(group, "export", "Write a snapshot to a file", chosen);
  export_app.add_option("snapshot", exported.id, "Its id")->required();
  export_app.add_option("file,-o,--output", exported.file, "The file (stdout)");
  export_app.add_flag("--without-template", exported.without_template,
                      "Far smaller, for a server that has this template");

  const auto [import_app, imported] = add_command<SnapshotImport>(
      group, "import", "Read a snapshot from a file, and print its new id", chosen);
  import_app.add_option("file", imported.file, "The file, or - for stdin")->required();
  import_app.add_option("--label", imported.label, "In place of the one in the file");
}

void add_disk_commands(CLI::App& app, Invocation& chosen) {
  const auto [usage_app, usage] = add_command<DiskUsage>(app, "df", "Show what uses the disk", chosen);
  usage_app.add_flag("--json", usage.json, "Print a JSON object");

  const auto [prune_app, prune] =
      add_command<Prune>(app, "prune", "Free the disk of what no sandbox or snapshot needs", chosen);
  prune_app.add_flag("--dry-run", prune.dry_run, "Only show what would go");
  prune_app.add_flag("--json", prune.json, "Print a JSON array");

  const auto [xfs_app, xfs] =
      add_command<SetupXfs>(app, "setup-xfs", "Keep disks in an XFS image, where a fork copies none", chosen);
  add_size(xfs_app, "--size", xfs.size_mib, "Of the image, reserved at once (half of what is free)");
}

void add_egress_commands(CLI::App& group, Invocation& chosen) {
  const auto [log_app, log] =
      add_command<EgressLog>(group, "log", "Print what was allowed and denied", chosen);
  log_app.add_option("id", log.id, "The sandbox (all, deleted ones too)");
  log_app.add_flag("-f,--follow", log.follow, "Go on printing");
  log_app.add_flag("--denied", log.denied, "Only denials");
  log_app.add_flag("--json", log.json, "Print a JSON array, or with -f one object a line");

  const auto [show_app, show] =
      add_command<EgressShow>(group, "show", "Print a sandbox's policy as JSON", chosen);
  show_app.add_option("id", show.id, "The sandbox")->required();
  show_app.add_flag("--json")->description("The default");

  for (const auto& [verb, summary] :
       {std::pair{"allow", "Add rules that allow"}, std::pair{"deny", "Add rules that deny"},
        std::pair{"remove", "Remove rules"}}) {
    const auto [edit_app, edit] = add_command<EgressEdit>(group, verb, summary, chosen);
    edit.verb = verb;
    edit_app.add_option("id", edit.id, "The sandbox")->required();
    edit_app.add_option("rules", edit.rules, "As for --allow")->required();
  }

  const auto [set_app, set] =
      add_command<EgressSet>(group, "set", "Replace a policy; with no flags, allow nothing", chosen);
  set_app.add_option("id", set.id, "The sandbox")->required();
  add_network_options(set_app, set.network);

  const auto [profiles_app, profiles] =
      add_command<EgressProfiles>(group, "profiles", "List the profiles", chosen);
  profiles_app.add_flag("--json", profiles.json, "Print a JSON object");

  const auto [test_app, test] = add_command<EgressSelftest>(
      group, "selftest", "Attack the gateway from a root guest, among local mocks, and report", chosen);
  test_app.add_option("cases", test.cases, "Such as E14 (all)");
  test_app.add_flag("--json", test.json, "Print a JSON array");
}

void add_secret_commands(CLI::App& group, Invocation& chosen) {
  const auto [set_app, set] =
      add_command<SecretSet>(group, "set", "Store or rotate a secret, read from stdin", chosen);
  set_app.add_option("name", set.name, "The secret")->required();
  set_app.add_option("--to", set.destinations, "Where it may go, as for --allow (where it went before)")
      ->type_name("HOST")
      ->allow_extra_args(false);
  set_app.add_option("--from-env", set.from_env, "Take the value from your variable")->type_name("VAR");
  set_app.add_option("--arn", set.arn, "The ARN by which SPACE's credential references find it");
  set_app.footer(
      "Example:\n  paddock secret set github_token --to github.com --to api.github.com <token.txt");

  const auto [list_app, list] =
      add_command<SecretList>(group, "ls", "List secrets, without their values", chosen);
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [remove_app, remove] =
      add_command<SecretRemove>(group, "rm", "Delete secrets, also from running sandboxes", chosen);
  remove_app.add_option("names", remove.names, "The secrets")->required();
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

  const auto [run_app, run] =
      add_command<Run>(app, "run", "Run a command in a new sandbox, then delete it", chosen);
  add_sandbox_options(run_app, run.sandbox);
  add_command_options(run_app, run.command);
  run_app.footer("The command comes last:\n  paddock run --allow @pypi --timeout 5m -- pip install requests");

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
  exec_app.footer("The command comes last:\n  paddock exec \"$id\" -- sh -c 'ls | wc -l'");

  const auto [list_app, list] = add_command<List>(app, "ls", "List sandboxes, newest first", chosen);
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [inspect_app, inspect] = add_command<Inspect>(app, "inspect", "Print a sandbox as JSON", chosen);
  inspect_app.add_option("id", inspect.id, "The sandbox")->required();
  inspect_app.add_flag("--json")->description("The default");

  const auto [remove_app, remove] =
      add_command<Remove>(app, "rm", "Delete sandboxes and their disks", chosen);
  remove_app.add_option("ids", remove.ids, "The sandboxes")->required();

  add_state_commands(app, chosen);
  add_copy_commands(app, chosen);
  add_snapshot_commands(*app.add_subcommand("snapshot", "List, label, delete, export and schedule snapshots")
                             ->require_subcommand(0, 1),
                        chosen);
  add_disk_commands(app, chosen);
  add_egress_commands(
      *app.add_subcommand("egress", "See and change what sandboxes can reach")->require_subcommand(0, 1),
      chosen);
  add_secret_commands(*app.add_subcommand("secret", "Keep credentials that guests use and never see")
                           ->require_subcommand(0, 1),
                      chosen);
  add_command<Env>(app, "env", "Print the shell's export lines for the running server", chosen);
  add_command<Doctor>(app, "doctor", "Check this machine, and say how to fix what is missing", chosen);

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
