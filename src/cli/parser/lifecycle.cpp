#include "cli/parser/parser.h"

namespace paddock::cli {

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

}  // namespace paddock::cli
