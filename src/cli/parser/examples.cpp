#include <fmt/format.h>

#include "cli/parser/parser.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

struct Example {
  std::string_view command;
  std::string_view lines;
};

constexpr auto kExamples = std::to_array<Example>({
    {"",
     "paddock run -- python3 -c 'print(6*7)'\n"
     "id=$(paddock create) && paddock shell \"$id\"\n"
     "paddock cp --help"},
    {"run",
     "paddock run --allow @pypi --timeout 5m -- pip install requests\n"
     "paddock run --copy ./project:project -w project -- make test\n"
     "paddock run --image python:3.12 -- python -V\n"
     "paddock run -it -- python3"},
    {"serve", "paddock serve --listen 127.0.0.1:9000"},
    {"create",
     "id=$(paddock create --name build --memory 2G --copy ./src:src)\n"
     "id=$(paddock create --idle pause:1m --idle suspend:10m)"},
    {"exec",
     "paddock exec \"$id\" -- sh -c 'ls | wc -l'\n"
     "paddock exec -it \"$id\" -- vim notes.txt"},
    {"ls", "paddock ls --state running --state paused --metadata job=42"},
    {"inspect", R"sh(paddock inspect "$id" | jq -r .state)sh"},
    {"rm", R"sh(paddock rm "$id")sh"},
    {"shell",
     "paddock shell \"$id\"\n"
     "paddock shell \"$id\" -u root -w /etc"},
    {"cp",
     "paddock cp ./project \"$id\":project\n"
     "paddock cp ./project/. \"$id\":project\n"
     "paddock cp \"$id\":project/report.pdf .\n"
     "paddock cp -u root hosts \"$id\":/etc/hosts"},
    {"logs",
     "paddock logs \"$id\" --follow\n"
     "paddock logs \"$id\" --only console"},
    {"stats", R"sh(paddock stats "$id" --follow)sh"},
    {"forward",
     "paddock forward \"$id\" 5432\n"
     "paddock forward \"$id\" 8000:80 0:9229"},
    {"port ls", R"sh(paddock port ls "$id")sh"},
    {"port open", R"sh(paddock port open "$id" 8000 --public)sh"},
    {"port close", R"sh(paddock port close "$id" 8000)sh"},
    {"port share", R"sh(paddock port share "$id" 8000 --expires 1d)sh"},
    {"pause", R"sh(paddock pause "$id")sh"},
    {"resume", R"sh(paddock resume "$id")sh"},
    {"suspend", R"sh(paddock suspend "$id")sh"},
    {"wake",
     "paddock wake \"$id\"\n"
     "paddock wake \"$id\" --from-disk"},
    {"stop", R"sh(paddock stop "$id")sh"},
    {"kill", R"sh(paddock kill "$id")sh"},
    {"start", R"sh(paddock start "$id")sh"},
    {"update", R"sh(paddock update "$id" --memory 2G --idle suspend:30m)sh"},
    {"timeout", R"sh(paddock timeout "$id" 10m)sh"},
    {"events", R"sh(paddock events "$id" --json)sh"},
    {"checkpoint", R"sh(snapshot=$(paddock checkpoint "$id" --label clean))sh"},
    {"rollback", R"sh(paddock rollback "$id" clean)sh"},
    {"fork", R"sh(children=$(paddock fork "$id" --count 10 --no-network))sh"},
    {"snapshot ls", R"sh(paddock snapshot ls "$id")sh"},
    {"snapshot inspect", R"sh(paddock snapshot inspect "$snapshot")sh"},
    {"snapshot label", R"sh(paddock snapshot label "$snapshot" clean)sh"},
    {"snapshot rm", R"sh(paddock snapshot rm "$snapshot")sh"},
    {"snapshot schedule", R"sh(paddock snapshot schedule "$id" --every 5m --keep 12)sh"},
    {"snapshot export", R"sh(paddock snapshot export "$snapshot" work.paddock)sh"},
    {"snapshot import", "paddock snapshot import work.paddock --label theirs"},
    {"df", "paddock df"},
    {"prune", "paddock prune --dry-run"},
    {"setup-xfs", "paddock setup-xfs --size 100G"},
    {"egress log", R"sh(paddock egress log "$id" --denied --follow)sh"},
    {"egress show", R"sh(paddock egress show "$id")sh"},
    {"egress allow", R"sh(paddock egress allow "$id" @npm example.com:443)sh"},
    {"egress deny", R"sh(paddock egress deny "$id" '*.example.com')sh"},
    {"egress remove", R"sh(paddock egress remove "$id" @npm)sh"},
    {"egress set", R"sh(paddock egress set "$id" --allow @pypi)sh"},
    {"egress profiles", "paddock egress profiles"},
    {"egress selftest", "paddock egress selftest E14"},
    {"secret ls", "paddock secret ls"},
    {"secret rm", "paddock secret rm github_token"},
    {"template import",
     "paddock template import python:3.12 --name python\n"
     "docker save app:dev >app.tar && paddock template import app.tar --name app:dev\n"
     "paddock template import docker-daemon:app:dev"},
    {"template build",
     "paddock template build . --name app\n"
     "paddock template build . --name app:v2 -f docker/Dockerfile --build-arg MODE=test --target runtime\n"
     "paddock template build . --name web --start 'npm start' --ready 'curl -fs localhost:3000'\n"
     "paddock template build . --name tools --recipe tools.json --allow @pypi"},
    {"template prepare", "paddock template prepare code-interpreter-v1"},
    {"template ls", "paddock template ls"},
    {"template inspect", "paddock template inspect app:v2"},
    {"template tag", "paddock template tag app:v2 stable"},
    {"template untag", "paddock template untag app:stable"},
    {"template rm", "paddock template rm app:v1 tools"},
    {"template prune", "paddock template prune --dry-run"},
    {"template builds", "paddock template builds app"},
    {"template logs", R"sh(paddock template logs "$job")sh"},
    {"template cancel", R"sh(paddock template cancel "$job")sh"},
    {"template pool ls", "paddock template pool ls"},
    {"template pool set", "paddock template pool set app:stable --min 2 --max 10"},
    {"template pool rm", "paddock template pool rm app"},
    {"volume create", "paddock volume create data --size 20G"},
    {"volume ls", "paddock volume ls"},
    {"volume inspect", "paddock volume inspect data"},
    {"volume rm", "paddock volume rm data"},
    {"tenant ls", "paddock tenant ls"},
    {"tenant show", "paddock tenant show research"},
    {"tenant rm", "paddock tenant rm research"},
    {"key ls", "paddock key ls --tenant research"},
    {"key revoke", R"sh(paddock key revoke "$key_id")sh"},
    {"env", R"sh(eval "$(paddock env)")sh"},
    {"doctor", "paddock doctor"},
    {"completion",
     "source <(paddock completion bash)\n"
     "source <(paddock completion zsh)\n"
     "paddock completion fish >~/.config/fish/completions/paddock.fish"},
});

std::string_view examples_for(std::string_view path) {
  const auto* found = std::ranges::find(kExamples, path, &Example::command);
  return found != kExamples.end() ? found->lines : "";
}

// A group without examples of its own shows the first of each of its commands.
void add_examples_below(CLI::App& command, const std::string& path) {
  std::string lines;
  const auto add_line = [&](std::string_view line) { lines.append(line.empty() ? "" : "\n  ").append(line); };
  for (const std::string_view line : sys::split(examples_for(path), '\n')) add_line(line);
  const bool borrows = lines.empty();
  for (CLI::App* subcommand : command.get_subcommands({})) {
    const std::string below = path + (path.empty() ? "" : " ") + subcommand->get_name();
    if (subcommand->get_footer() == command.get_footer()) subcommand->footer(std::string());  // Inherited.
    add_examples_below(*subcommand, below);
    if (borrows) add_line(sys::split(examples_for(below), '\n')[0]);
  }
  const std::string footer = command.get_footer();
  if (footer.find("Example") != std::string::npos || lines.empty()) return;
  command.footer(fmt::format("{}{}Example{}:{}", footer, footer.empty() ? "" : "\n\n",
                             std::ranges::count(lines, '\n') > 1 ? "s" : "", lines));
}

}  // namespace

void add_examples(CLI::App& app) { add_examples_below(app, ""); }

}  // namespace paddock::cli
