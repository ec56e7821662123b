#include "api/e2b/api.h"

#include "api/access.h"
#include "api/e2b/routes.h"

namespace paddock::api::e2b {
namespace {

std::span<const Route> all_routes() {
  static const std::vector<Route> all = join_routes({
      history_routes(),  // Before the next, whose ids would match one of its paths.
      sandbox_routes(),
      snapshot_routes(),
      network_routes(),
      secret_routes(),
      build_routes(),
      template_routes(),
      volume_content_routes(),
      volume_routes(),
  });
  return all;
}

bool has_routes_below(std::string_view segment) {
  return std::ranges::any_of(all_routes(), [segment](const Route& route) {
    return route.path.substr(1, route.path.find('/', 1) - 1) == segment;
  });
}

Task<http::Response> answer_route(const Route& route, Call& call) {
  if (route.credential != Credential::api_key) return route.handle(call);
  std::optional<std::string_view> key = call.request.headers.find("x-api-key");
  if (!key) key = call.bearer_token();
  if (!key) throw Error(ErrorKind::unauthorized, "send the API key as `X-API-KEY` (`paddock env` prints it)");
  return answer_with_key(route, call, *key);
}

}  // namespace

Task<http::Response> Api::handle(http::Request& request) {
  return !request.path.empty() && has_routes_below(request.path[0]) ? serve(request) : rest_.handle(request);
}

Task<http::Response> Api::serve(http::Request& request) {
  if (is_preflight(request)) co_return answer_preflight(request);
  const std::string request_id = request_id_of(request);
  request.headers.set("x-request-id", request_id);  // For the routes that audit themselves.
  Call call{.services = services_, .request = request, .route = {}, .parameters = {}, .tenant = {}};
  std::string allowed;
  const Route* route = match_route(all_routes(), call, request.path, allowed);
  http::Response response;
  try {
    if (route == nullptr && allowed.empty()) throw Error(ErrorKind::not_found, "there is no such route");
    if (route == nullptr) throw Error(ErrorKind::wrong_method, "this route takes {}", allowed);
    response = co_await answer_route(*route, call);
  } catch (const std::exception& failure) {
    response = error_response(as_error(failure, request_id));
  }
  if (route != nullptr && route->credential == Credential::api_key)
    audit_request(*route, call, response, request_id);
  if (!allowed.empty()) response.headers.add("allow", allowed);
  response.headers.add("x-request-id", request_id);
  allow_any_origin(request, response);
  co_return response;
}

}  // namespace paddock::api::e2b
