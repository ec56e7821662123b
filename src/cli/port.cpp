// `port`: who may reach a guest's ports through the ingress.
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"

namespace paddock::cli {
namespace {

Task<> list_ports(ApiClient& api, const PortCommand& options) {
  const json::value answer = co_await api.get(sandbox_path(options.id) + "/ports");
  if (options.json) co_return print_json(answer.at("exposures"));
  std::vector<std::vector<std::string>> rows{{"PORT", "ACCESS", "URL"}};
  for (const json::value& exposure : answer.at("exposures").as_array()) {
    const bool is_closed = text_at(exposure, "desired_state") == "closed";
    rows.push_back({json::serialize(exposure.at("port")),
                    is_closed ? "closed" : text_at(exposure, "visibility"), text_at(exposure, "url")});
  }
  print_table(rows);
}

Task<> change_port(ApiClient& api, const PortCommand& options) {
  const bool shares = options.verb == "share";
  const std::string path =
      fmt::format("{}/ports/{}/{}", sandbox_path(options.id), options.port, shares ? "links" : options.verb);
  json::object body;
  if (options.expires_in) body["expires_in"] = *options.expires_in;
  if (options.is_public) body["visibility"] = "public";
  const json::value answer = co_await api.send(api.request("POST", path, body));
  const json::value& result = shares ? answer : answer.at("exposure");
  if (options.json) co_return print_json(result);
  if (options.verb != "close") print(text_at(result, "url") + "\n");
  if (options.verb == "open" && !options.is_public)
    tell("the port is private, so it takes a link (`paddock port share` makes one)");
}

}  // namespace

Task<int> execute(Context& context, PortCommand options) {
  ApiClient api(context.loop, require_server(context.paths));
  Task<> work = options.verb == "ls" ? list_ports(api, options) : change_port(api, options);
  co_return co_await interruptibly(context, std::move(work));
}

}  // namespace paddock::cli
