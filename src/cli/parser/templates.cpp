#include "cli/parser/parser.h"

namespace paddock::cli {
namespace {

void add_import_command(CLI::App& group, Invocation& chosen) {
  const auto [command, options] =
      add_command<TemplateImport>(group, "import", "Make a template of a container image", chosen);
  command
      .add_option("source", options.source,
                  "An image in a registry, an OCI layout, an archive, or skopeo's TRANSPORT:NAME")
      ->type_name("IMAGE")
      ->required();
  command.add_option("--name", options.name, "The template (the one that `run --image SOURCE` uses)")
      ->type_name("NAME[:TAG]");
  command.add_flag("--force", options.force, "Convert it anew, whatever is cached");
  command.add_flag("--tls-verify", options.verifies_tls, "With =false, take any certificate, or plain HTTP");
  add_size_options(command, options.size);
  command.footer("It runs skopeo as you, with your logins. The size is that of the template's sandboxes.");
}

void add_build_command(CLI::App& group, Invocation& chosen) {
  const auto [command, options] =
      add_command<TemplateBuild>(group, "build", "Make a template from a Dockerfile or a recipe", chosen);
  command.add_option("folder", options.folder, "The files that it may copy")->type_name("DIR")->required();
  command.add_option("--name", options.name, "The template")->type_name("NAME[:TAG]")->required();
  command.add_option("--tag", options.tags, "A further tag")->type_name("TAG")->allow_extra_args(false);
  command.add_option("-f,--file", options.dockerfile, "The Dockerfile (the folder's, or its Containerfile)")
      ->type_name("FILE");
  command.add_option("--build-arg", options.arguments, "Set an ARG; without =VALUE, from your own variable")
      ->type_name("NAME[=VALUE]")
      ->allow_extra_args(false);
  command.add_option("--target", options.target, "The Dockerfile's stage to end with")->type_name("STAGE");
  command.add_option("--recipe", options.recipe, "A recipe in JSON (the folder's paddock-recipe.json)")
      ->type_name("FILE")
      ->excludes("--file");
  command.add_option("--start", options.start, "A shell command that is running when a sandbox begins")
      ->type_name("COMMAND");
  command.add_option("--ready", options.ready, "A shell command that succeeds once that one is ready")
      ->type_name("COMMAND")
      ->needs("--start");
  command.add_flag("--force", options.force, "Run every step, whatever is cached");
  command.add_flag("-d,--detach", options.detach, "Print the build's id, and do not wait");
  add_network_options(command, options.network);
  add_size_options(command, options.size);
  command.footer(
      "With none of --allow, --deny, --secret and --policy, a build reaches the public internet. With any,\n"
      "it reaches only what they allow. The size is that of the build's VM, and of the template's "
      "sandboxes.");
}

void add_job_commands(CLI::App& group, Invocation& chosen) {
  const auto [list_app, list] = add_command<BuildList>(group, "builds", "List builds, newest first", chosen);
  list_app.add_option("name", list.name, "A template (all)");
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [logs_app, logs] =
      add_command<BuildLogs>(group, "logs", "Print a build's log, and follow it to its end", chosen);
  logs_app.add_option("job", logs.job, "The build's id")->required();

  const auto [cancel_app, cancel] = add_command<BuildCancel>(group, "cancel", "Cancel builds", chosen);
  cancel_app.add_option("jobs", cancel.jobs, "Their ids")->required();
}

void add_release_commands(CLI::App& group, Invocation& chosen) {
  const auto [list_app, list] =
      add_command<TemplateList>(group, "ls", "List templates and their releases", chosen);
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [inspect_app, inspect] =
      add_command<TemplateInspect>(group, "inspect", "Print a template or a release as JSON", chosen);
  inspect_app.add_option("reference", inspect.reference, "NAME, or for a release NAME:TAG or NAME@DIGEST")
      ->required();
  inspect_app.add_flag("--json")->description("The default");

  const auto [tag_app, tag] = add_command<TemplateTag>(group, "tag", "Move a tag to a release", chosen);
  tag_app.add_option("release", tag.reference, "NAME:TAG or NAME@DIGEST")->required();
  tag_app.add_option("tag", tag.tag, "The tag to give it")->required();

  const auto [untag_app, untag] =
      add_command<TemplateUntag>(group, "untag", "Remove tags, and keep their releases", chosen);
  untag_app.add_option("tags", untag.references, "Each as NAME:TAG")->required();

  const auto [remove_app, remove] =
      add_command<TemplateRemove>(group, "rm", "Delete templates, or single releases", chosen);
  remove_app
      .add_option("references", remove.references,
                  "NAME, or for a release with all its tags NAME:TAG or NAME@DIGEST")
      ->required();

  const auto [prune_app, prune] = add_command<TemplatePrune>(
      group, "prune", "Delete the releases that have no tag, and the cache of builds", chosen);
  prune_app.add_flag("--dry-run", prune.dry_run, "Only show which releases would go");
  prune_app.add_flag("--json", prune.json, "Print a JSON array");
}

void add_pool_commands(CLI::App& group, Invocation& chosen) {
  const auto [list_app, list] = add_command<PoolList>(group, "ls", "List pools", chosen);
  list_app.add_flag("--json", list.json, "Print a JSON array");

  const auto [set_app, set] =
      add_command<PoolSet>(group, "set", "Set the pool of one template and size, and print its id", chosen);
  set_app.add_option("reference", set.reference, "NAME, NAME:TAG or NAME@DIGEST")->required();
  set_app.add_option("--min", set.least, "Always so many (1, or with --max 0)")->type_name("N");
  set_app.add_option("--max", set.most, "Up to so many, as demand grows (the same)")->type_name("N");
  add_size_options(set_app, set.size);

  const auto [remove_app, remove] = add_command<PoolRemove>(group, "rm", "Remove pools", chosen);
  remove_app.add_option("pools", remove.pools, "A pool's id, or a template's name for all of its")
      ->required();
}

}  // namespace

void add_template_commands(CLI::App& app, Invocation& chosen) {
  CLI::App& group = add_group(app, "template", "Make templates of images, Dockerfiles and recipes");
  add_import_command(group, chosen);
  add_build_command(group, chosen);

  const auto [prepare_app, prepare] =
      add_command<TemplatePrepare>(group, "prepare", "Make a built-in template ahead of its use", chosen);
  prepare_app
      .add_option("name", prepare.name, "base, code-interpreter-v1, mcp-gateway or dockerfile-builder")
      ->required();
  add_size_options(prepare_app, prepare.size);

  add_release_commands(group, chosen);
  add_job_commands(group, chosen);
  add_pool_commands(add_group(group, "pool", "Keep VMs of a template warm"), chosen);
}

}  // namespace paddock::cli
