#include <boost/algorithm/string/replace.hpp>

#include "api/guest_pages.h"
#include "api/native/attach_token.h"
#include "api/native/errors.h"
#include "api/native/guest_routes.h"
#include "api/origin.h"
#include "http/proxy.h"
#include "sys/text.h"

// Port and DevTools sessions.
namespace paddock::api::native {
namespace {

constexpr std::size_t kMaxDevToolsList = 1 * kMiB;

// Leaves what follows "/proxy" as the client spelled it, and returns what came before.
std::string strip_prefix(http::Request& request) {
  std::size_t end = 0;
  for (const std::string& segment : request.path) {
    end = std::min(request.target.find_first_of("/?", end + 1), request.target.size());
    if (segment == "proxy") break;
  }
  std::string prefix = request.target.substr(0, end);
  request.target.erase(0, end);
  if (!request.target.starts_with('/')) request.target.insert(0, "/");
  return prefix;
}

bool lists_devtools_targets(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (target.ends_with('/')) target.remove_suffix(1);
  return target == "/json" || target == "/json/list" || target == "/json/version" || target == "/json/new";
}

// `base` is the proxy's URL, and `own_host` the name under which the browser believes that it is reached.
void point_at_proxy(json::value& described, const std::string& own_host, const std::string& base) {
  if (json::array* list = described.if_array()) {
    for (json::value& item : *list) point_at_proxy(item, own_host, base);
  }
  if (!described.is_object()) return;
  const char* scheme = base.starts_with("https:") ? "wss" : "ws";
  const std::string place = base.substr(base.find("://") + 3);
  for (const char* key : {"webSocketDebuggerUrl", "devtoolsFrontendUrl"}) {
    json::value* value = described.get_object().if_contains(key);
    if (value == nullptr || !value->is_string()) continue;
    std::string url(value->get_string());
    for (const char* joint : {"://", "="})
      boost::replace_first(url, fmt::format("ws{}{}", joint, own_host),
                           fmt::format("{}{}{}", scheme, joint, place));
    *value = url.starts_with('/') ? base + url : url;
  }
}

Task<http::Response> proxy_to_port(const Call& call, const model::Session& session) {
  http::Request& request = call.request;
  const std::string origin = origin_seen_by_client(request);
  const std::string prefix = strip_prefix(request);
  const control::PortAddress address{session.sandbox_id, session.target.port.value()};
  const bool is_devtools = session.target.protocol == model::PortProtocol::cdp;
  const bool is_rewritten = is_devtools && lists_devtools_targets(request.target) && request.method != "HEAD";
  // A browser adds the cookies of the API's host by itself, such as a login at a proxy in front.
  if (request.headers.find("origin") || request.headers.find("sec-fetch-mode"))
    request.headers.remove("cookie");
  if (is_devtools) request.headers.remove("origin");  // Chromium refuses any.
  if (is_rewritten) request.headers.remove("accept-encoding");
  const std::function<Task<>()> ending = [&sessions = call.services.sessions, session] {
    return sessions.wait_until_revoked(session);
  };
  const model::IngressPolicy usual;  // The sandbox's own is for the ingress.
  http::Response response =
      co_await forward_to_guest(call.services, session.tenant, address, usual, request, origin, ending);
  if (is_rewritten && response.status == 200) {
    try {
      co_await http::collect_body(response, kMaxDevToolsList);
      json::value described = sys::parse_json(response.body);
      point_at_proxy(described, fmt::format("localhost:{}", address.port), origin + prefix);
      response.body = json::serialize(described);
    } catch (const Error& error) {
      throw Error(ErrorKind::protocol, "port {} is no DevTools server: {}", address.port, error.what())
          .with("fault", "guest");
    }
  }
  keep_off_our_origin(response.headers);
  confine_cookies(response.headers, "; Path=/v1/sessions/" + session.id);
  co_return response;
}

}  // namespace

Task<http::Response> proxy_session(const Call& call) {
  const PresentedToken presented(call.request);
  const model::Session session = co_await authorize_session(call, presented.token);
  if (!session.target.port) throw Error(ErrorKind::invalid, "only port and protocol sessions have a proxy");
  http::Response response;
  try {
    response = co_await proxy_to_port(call, session);
  } catch (const Error& error) {
    if (error.detail("fault") != "guest") throw;
    response = data_plane_error(error);
    response.status = 502;
  }
  if (response.status == 101 && presented.was_subprotocol && !response.headers.find("sec-websocket-protocol"))
    response.headers.add("sec-websocket-protocol", presented.token.value());
  co_return response;
}

}  // namespace paddock::api::native
