#include "cli/parser/parser.h"

namespace paddock::cli {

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

}  // namespace paddock::cli
