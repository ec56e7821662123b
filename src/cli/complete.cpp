// The answer to a shell's question: a choice a line, with its description after a tab.
#include "cli/commands.h"
#include "cli/output.h"

namespace paddock::cli {
namespace {

Task<> print_sandbox_choices(Context& context, const Complete& options) {
  ::alarm(2);  // Finding and reaching the server both block, and a shell must not hang.
  const auto server = find_server(context.paths);
  if (!server) co_return;
  ApiClient api(context.loop, *server);
  const json::value page = co_await api.get("/v1/sandboxes?limit=1000");
  std::string lines;
  for (const json::value& sandbox : page.at("data").as_array()) {
    const std::string choice = tame(text_at(sandbox, "id")) + *options.after_sandbox;
    const std::string name = text_at(sandbox, "name");
    if (choice.starts_with(options.word))
      lines +=
          fmt::format("{}\t{}{}\n", choice, name.empty() ? "" : tame(name) + ", ", text_at(sandbox, "state"));
  }
  print(lines);
}

}  // namespace

Task<int> execute(Context& context, Complete options) {
  std::string lines = options.takes_files ? "files\n" : "words\n";
  for (const auto& [choice, description] : options.choices) {
    if (choice.starts_with(options.word)) lines += fmt::format("{}\t{}\n", choice, description);
  }
  print(lines);
  if (options.after_sandbox) co_await print_sandbox_choices(context, options);
  co_return 0;
}

}  // namespace paddock::cli
