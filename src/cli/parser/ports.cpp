#include "cli/parser/parser.h"
#include "sys/error.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

Forward::Ports parse_ports(const std::string& text) {
  const auto parts = sys::split(text, ':');
  const auto local = sys::parse_number<std::uint16_t>(parts.front());
  const auto guest = sys::parse_number<std::uint16_t>(parts.back());
  if (parts.size() > 2 || !local || guest.value_or(0) == 0)
    throw CLI::ValidationError(sys::quote(text) + " is neither a port nor LOCAL:PORT, such as 8000:80");
  return {*local, *guest};
}

std::pair<CLI::App&, PortCommand&> add_port_verb(CLI::App& group, const char* verb, const char* summary,
                                                 Invocation& chosen) {
  const auto [command, options] = add_command<PortCommand>(group, verb, summary, chosen);
  options.verb = verb;
  command.add_option("id", options.id, "The sandbox")->required();
  if (options.verb != "ls") {
    command.add_option("port", options.port, "The guest's port")
        ->required()
        ->check(CLI::Range(1, 65535).description(""));
  }
  command.add_flag("--json", options.json, "Print JSON");
  return {command, options};
}

}  // namespace

void add_port_commands(CLI::App& app, Invocation& chosen) {
  const auto [forward_app, forward] =
      add_command<Forward>(app, "forward", "Bring a sandbox's ports to this machine's loopback", chosen);
  forward_app.add_option("id", forward.id, "The sandbox")->required();
  const auto store = [&ports = forward.ports](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(ports), parse_ports);
  };
  forward_app.add_option_function<std::vector<std::string>>("ports", store, "With 0 as LOCAL, a free one")
      ->type_name("[LOCAL:]PORT")
      ->required();
  forward_app.footer("It prints each address once it listens there, and goes on until Ctrl-C.");

  CLI::App& group = add_group(app, "port", "Let browsers reach a sandbox's ports, by a link or in public");
  add_port_verb(group, "ls", "List the ports that were opened, shared or closed", chosen);
  const auto [open_app, open] = add_port_verb(group, "open", "Open a port, and print its URL", chosen);
  open_app.add_flag("--public", open.is_public, "To anyone who knows the URL, with no link");
  add_port_verb(group, "close", "Close a port, and end its links for good", chosen);
  const auto [share_app, share] = add_port_verb(group, "share", "Print a link that expires", chosen);
  share_app.add_option("--expires", share.expires_in, "After, say, 10m or 7d (1h)")
      ->type_name("DURATION")
      ->check(check_duration);
}

}  // namespace paddock::cli
