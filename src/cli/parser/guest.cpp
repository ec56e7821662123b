#include <filesystem>

#include "cli/parser/parser.h"
#include "sys/error.h"

namespace paddock::cli {
namespace {

// Before a sandbox is made for nothing.
std::string check_copy(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon + 1 == text.size())
    return sys::quote(text) + " is not SRC:DST, such as ./src:src";
  const std::string source = text.substr(0, colon);
  std::error_code error;
  std::ignore = std::filesystem::status(source, error);
  return error ? sys::quote(source) + ": " + error.message() : "";
}

}  // namespace

void add_copy_option(CLI::App& command, std::vector<std::string>& copies) {
  command.add_option("--copy", copies, "Copy a file or folder in first, as `paddock cp` does")
      ->type_name("SRC:DST")
      ->allow_extra_args(false)
      ->check(check_copy);
}

void add_guest_commands(CLI::App& app, Invocation& chosen) {
  const auto [shell_app, shell] = add_command<Shell>(app, "shell", "Open a shell in a sandbox", chosen);
  shell_app.add_option("id", shell.id, "The sandbox")->required();
  add_env(shell_app, shell.env);
  add_place_options(shell_app, shell.cwd, shell.user);
  shell_app.footer("Every key goes to the guest, Ctrl-C too. To leave a guest that hangs, type Enter ~ .");

  const auto [copy_app, copy] =
      add_command<Copy>(app, "cp", "Copy files and folders into a sandbox, or out of one", chosen);
  copy_app.add_option("paths", copy.paths, "Sources, then the destination; in a sandbox, ID:PATH")
      ->type_name("PATH")
      ->required()
      ->expected(2, -1);
  copy_app.add_option("-u,--user", copy.user, "The guest's account to read or write as (user)")
      ->type_name("NAME");
  copy_app.add_flag("-r,--recursive")->description("The default");
  copy_app.footer(
      "If DST is a folder, SRC goes into it; otherwise SRC becomes DST. FOLDER/. is a folder's content,\n"
      "and - is stdin or stdout. A path in a sandbox is absolute, or in the user's home.");

  const auto [logs_app, logs] =
      add_command<Logs>(app, "logs", "Print a sandbox's events, commands and console", chosen);
  logs_app.add_option("id", logs.id, "The sandbox")->required();
  logs_app.add_option("--only", logs.sources, "Only this part, or any of these")
      ->type_name("PART")
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"events", "commands", "console"}));
  logs_app.add_option("-n,--commands", logs.most_commands, "How many of the latest commands (100)")
      ->type_name("N")
      ->check(CLI::Range(1, 1000).description(""));
  logs_app.add_flag("-f,--follow", logs.follow, "Go on until it is deleted");
  logs_app.add_flag("--json", logs.json, "Print one object a line");

  const auto [stats_app, stats] =
      add_command<Stats>(app, "stats", "Print what a sandbox uses of CPU, memory, disk and network", chosen);
  stats_app.add_option("id", stats.id, "The sandbox")->required();
  stats_app.add_flag("-f,--follow", stats.follow, "Print a line each second");
  stats_app.add_flag("--json", stats.json, "Print a JSON object, or with -f one a line");
}

}  // namespace paddock::cli
