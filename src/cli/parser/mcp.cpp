#include "cli/parser/parser.h"

namespace paddock::cli {

void add_mcp_command(CLI::App& app, Invocation& chosen) {
  const auto [command, options] =
      add_command<Mcp>(app, "mcp", "Give a model sandboxes, as an MCP server on stdin and stdout", chosen);
  add_network_options(command, options.network);
  command.add_option("--template", options.template_ref, "The template of its sandboxes (base)")
      ->type_name("NAME");
  command
      .add_option("--workspace", options.workspace,
                  "Keep the sandboxes, for later sessions with this name and the same flags")
      ->type_name("NAME");
  command.footer(
      "An MCP client starts this. The model gets the network access of these flags, and no more.\n"
      "Example:\n  paddock mcp --allow @pypi --secret GITHUB_TOKEN@api.github.com");
}

}  // namespace paddock::cli
