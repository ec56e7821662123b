#include "api/native/api.h"

#include "api/access.h"
#include "api/native/errors.h"
#include "api/native/routes.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::api::native {
namespace {

// Sets `allowed` to the path's methods when that is what is wrong.
const Route& find_route(Call& call, std::span<const std::string> path, std::string& allowed) {
  std::string others;
  if (const Route* route = match_route(routes(), call, path, others)) return *route;
  if (others.empty()) throw Error(ErrorKind::not_found, "there is no such route");
  const bool takes_actions = http::match_path("/v1/sandboxes/{id}", path) ||
                             http::match_path("/v1/sandboxes/{id}/processes/{process}", path);
  if (call.request.method == "POST" && takes_actions) {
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
    Task<http::Response> answering = route->credential == Credential::api_key
                                         ? answer_with_key(*route, call, call.bearer_key())
                                         : route->handle(call);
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
