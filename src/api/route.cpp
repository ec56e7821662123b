#include "api/route.h"

namespace paddock::api {

const Route* match_route(std::span<const Route> routes, Call& call, std::span<const std::string> path,
                         std::string& allowed) {
  const std::string& method = call.request.method;
  std::string others;
  for (const Route& route : routes) {
    auto parameters = http::match_path(route.path, path);
    if (!parameters) continue;
    // An attach starts the command, which HEAD must not do.
    const bool takes_head = route.method == "GET" && route.credential != Credential::attach_token;
    if (route.method == "*" || method == route.method || (method == "HEAD" && takes_head)) {
      call.route = route.path;
      call.parameters = std::move(*parameters);
      return &route;
    }
    others += fmt::format("{}{}{}", others.empty() ? "" : ", ", route.method, takes_head ? ", HEAD" : "");
  }
  allowed = others;
  return nullptr;
}

std::vector<Route> join_routes(std::initializer_list<std::span<const Route>> parts) {
  std::vector<Route> joined;
  for (const std::span<const Route> part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

}  // namespace paddock::api
