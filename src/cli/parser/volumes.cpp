#include "cli/parser/parser.h"

namespace paddock::cli {

void add_volume_commands(CLI::App& app, Invocation& chosen) {
  CLI::App& group = add_group(app, "volume", "Keep files that outlive sandboxes, and share them");
  group.footer(
      "Examples:\n"
      "  paddock volume create data --size 20G\n"
      "  paddock run --volume data:/data -- sh -c 'date >>/data/log'\n"
      "  paddock run --volume data:/data:ro -- cat /data/log");

  const auto [create_app, create] =
      add_command<VolumeCreate>(group, "create", "Make an empty volume, and print its id", chosen);
  create_app.add_option("name", create.name, "Letters, digits, _ and -")->required();
  add_size(create_app, "--size", create.size_mib, "The most that it may hold (10G)");

  const auto [list_app, list] = add_command<VolumeList>(group, "ls", "List volumes", chosen);
  list_app.add_flag("--json", list.json, "Print JSON");

  const auto [inspect_app, inspect] =
      add_command<VolumeInspect>(group, "inspect", "Show a volume as JSON", chosen);
  inspect_app.add_option("volume", inspect.volume, "Its name or id")->required();
  inspect_app.add_flag("--json")->description("The default");

  const auto [remove_app, remove] =
      add_command<VolumeRemove>(group, "rm", "Delete volumes, with all their files", chosen);
  remove_app.add_option("volumes", remove.volumes, "Their names or ids")->required();
}

}  // namespace paddock::cli
