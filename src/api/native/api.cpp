#include "api/native/api.h"

#include "api/native/access.h"
#include "api/native/errors.h"
#include "api/native/routes.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

std::string request_id_of(const http::Request& request) {
  std::string_view id = request.headers.find("x-request-id").value_or("");
  if (id.empty()) id = request.headers.find("x-correlation-id").value_or("");
  return !id.empty() && id.size() <= 128 && sys::is_word(id, "._:-") ? std::string(id) : sys::make_id("req_");
}

// Sets `allowed` to the path's methods when that is what is wrong.
const Route& find_route(Call& call, std::span<const std::string> path, std::string& allowed) {
  const std::string& method = call.request.method;
  std::string others;
  for (const Route& route : routes()) {
    auto parameters = http::match_path(route.path, path);
    if (!parameters) continue;
    // An attach starts the command, which HEAD must not do.
    const bool takes_head = route.method == "GET" && route.credential != Credential::attach_token;
    if (route.method == "*" || method == route.method || (method == "HEAD" && takes_head)) {
      call.route = route.path;
      call.parameters = std::move(*parameters);
      return route;
    }
    others += fmt::format("{}{}{}", others.empty() ? "" : ", ", route.method, takes_head ? ", HEAD" : "");
  }
  if (others.empty()) throw Error(ErrorKind::not_found, "there is no such route");
  const bool takes_actions = http::match_path("/v1/sandboxes/{id}", path) ||
                             http::match_path("/v1/sandboxes/{id}/processes/{process}", path);
  if (method == "POST" && takes_actions) {
    throw Error(ErrorKind::invalid, "{} names no action that this server has", sys::quote(path.back()));
  }
  allowed = others;
  throw Error(ErrorKind::wrong_method, "this route takes {}", others);
}

}  // namespace

Task<http::Response> Api::handle(http::Request& request) {
  std::span<const std::string> path = request.path;
  if (!path.empty() && path[0] == "api") path = path.subspan(1);
  const bool data_plane = path.size() >= 2 && path[0] == "v1" && path[1] == "sessions";
  const std::string request_id = request_id_of(request);

  http::Response response;
  std::optional<Error> failure;
  std::string allowed;
  Call call{.services = services_, .request = request, .route = {}, .parameters = {}, .tenant = {}};
  const Route* route = nullptr;
  try {
    route = &find_route(call, path, allowed);
    Task<http::Response> answering =
        route->credential == Credential::api_key ? answer_with_key(*route, call) : route->handle(call);
    response = co_await std::move(answering);
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure = Error(ErrorKind::internal, "{}", sys::quote(error.what()));
  }
  if (failure) {
    if (failure->kind() == ErrorKind::internal)
      log::error("request {} failed: {}", request_id, failure->what());
    response = data_plane ? data_plane_error(*failure) : management_error(*failure, request_id);
  }
  if (route != nullptr && route->credential == Credential::api_key)
    audit_request(*route, call, response, request_id);
  if (!allowed.empty()) response.headers.add("allow", allowed);
  response.headers.add("x-request-id", request_id);
  co_return response;
}

http::Response Api::refuse(const Error& error) {
  const std::string request_id = sys::make_id("req_");
  http::Response response = management_error(error, request_id);
  response.headers.add("x-request-id", request_id);
  return response;
}

}  // namespace paddock::api::native
