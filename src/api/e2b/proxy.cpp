#include "api/e2b/proxy.h"

#include "api/access.h"
#include "api/e2b/envd/envd.h"
#include "api/e2b/envd/signature.h"
#include "api/guest_pages.h"
#include "api/ingress/ingress.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

using model::kEnvdPort;
using model::kInterpreterPort;

constexpr std::string_view kIdHeader = "e2b-sandbox-id";
constexpr std::string_view kPortHeader = "e2b-sandbox-port";
constexpr std::string_view kAccessHeader = "x-access-token";
constexpr std::string_view kTrafficHeader = "e2b-traffic-access-token";

bool has_routing_header(const http::Request& request) {
  return request.headers.find(kIdHeader) || request.headers.find(kPortHeader);
}

bool is_for_a_sandbox(const http::Request& request) {
  // The native API's names have more dashes, and are the ingress's own but for the two ports that run code.
  if (const auto address = ingress::port_in_host(request)) {
    const std::string_view host = request.headers.find("host").value();
    return address->port == kEnvdPort || address->port == kInterpreterPort ||
           std::ranges::count(host.substr(0, host.find('.')), '-') == 1;
  }
  if (has_routing_header(request)) return true;
  // Neither a signed URL nor a preflight has those headers.
  constexpr std::array<std::string_view, 5> kInGuest{"files", "execute", "contexts", "process.Process",
                                                     "filesystem.Filesystem"};
  return !request.path.empty() && std::ranges::count(kInGuest, request.path[0]) > 0;
}

// The id is empty for a signed URL, and as the client wrote it if it is no id.
control::PortAddress address_of(const http::Request& request) {
  if (const auto address = ingress::port_in_host(request)) return *address;
  if (!has_routing_header(request) && is_signed(request)) return {"", kEnvdPort};
  const std::string_view id = request.headers.find(kIdHeader).value_or("");
  const auto port = sys::parse_number<std::uint16_t>(request.headers.find(kPortHeader).value_or(""));
  if (id.empty() || port.value_or(0) == 0)
    throw Error(ErrorKind::invalid, "this needs the headers E2b-Sandbox-Id and E2b-Sandbox-Port");
  return {model::parse_sandbox_id(id).value_or(sys::as_utf8(id.substr(0, 64))), *port};
}

control::PortAddress address_in(const Call& call) {
  return {call.parameters.at("sandbox_id"),
          sys::parse_number<std::uint16_t>(call.parameters.at("port")).value()};
}

Task<http::Response> forward_to_port(const Call& call) {
  http::Request& request = call.request;
  const control::PortAddress address = address_in(call);
  const bool has_own_origin = ingress::port_in_host(request).has_value();
  std::vector<std::string> tokens;
  if (const auto token = request.headers.find(kTrafficHeader)) tokens.emplace_back(*token);
  // An app may have a use of its own for this header.
  const std::string access(request.headers.find(kAccessHeader).value_or(""));
  if (call.services.tokens.caller_with(control::SandboxTokens::Scope::control, address.sandbox_id, access)) {
    tokens.push_back(access);
    request.headers.remove(kAccessHeader);
  }
  for (const std::string_view name : {kIdHeader, kPortHeader, kTrafficHeader}) request.headers.remove(name);
  if (!has_own_origin) request.headers.remove("cookie");
  http::Response response;
  try {
    response = co_await ingress::pass_in(call.services, request, address, std::move(tokens));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unauthorized) throw;
    throw Error(ErrorKind::forbidden, "this port needs the sandbox's token in the header {}", kTrafficHeader);
  }
  if (has_own_origin) co_return response;
  keep_off_our_origin(response.headers);
  response.headers.remove("set-cookie");
  response.headers.set("cache-control", "no-store");  // Its URL alone is one of the API's.
  co_return response;
}

// Nothing but these two is open, however it is spelt, as all else there may run code.
std::span<const Route> interpreter_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"*", "/contexts", Credential::none, forward_to_port},
      {"DELETE", "/contexts/{context}", Credential::none, forward_to_port},
      {"POST", "/contexts/{context}/restart", Credential::none, forward_to_port},
      {"GET", "/health", Credential::none, forward_to_port},
      {"POST", "/execute", Credential::attach_token, forward_to_port, model::Role::member},
      {"*", "/{path...}", Credential::attach_token, forward_to_port, model::Role::member},
  });
  return kRoutes;
}

const Route& route_to(std::uint16_t port, Call& call) {
  static constexpr Route kAnyPort{"*", "/{path...}", Credential::none, forward_to_port};
  std::span<const Route> routes(&kAnyPort, 1);
  if (port == kEnvdPort) routes = envd_routes();
  if (port == kInterpreterPort) routes = interpreter_routes();
  std::string allowed;
  const Route* route = match_route(routes, call, call.request.path, allowed);
  if (route == nullptr)
    throw Error(ErrorKind::not_found, "envd has no such route").with("connect", "unimplemented");
  return *route;
}

// Sets the caller, and for a signed URL that names none, the sandbox.
Task<> check_token(Call& call, control::PortAddress& address) {
  const control::SandboxTokens& tokens = call.services.tokens;
  const std::optional<std::string_view> token = call.request.headers.find(kAccessHeader);
  if (address.port == kEnvdPort && is_signed(call.request) && (!token || address.sandbox_id.empty())) {
    const control::SandboxTokens::Holder holder = co_await find_signer(call, address.sandbox_id);
    address.sandbox_id = holder.presence->id;
    call.caller = holder.caller;
    co_return;
  }
  const std::optional<control::Caller> caller =
      tokens.caller_with(control::SandboxTokens::Scope::control, address.sandbox_id, token.value_or(""));
  if (!caller) {
    throw Error(ErrorKind::unauthorized,
                "this needs the sandbox's token in X-Access-Token, from a key that is still valid");
  }
  call.caller = *caller;
}

http::Response refusal_for(const Call& call, const control::PortAddress& address, const Error& error) {
  const bool exists = address.sandbox_id.empty() || call.services.roster.find_anywhere(address.sandbox_id);
  const bool is_gone = error.detail("reason") == "sandbox_not_running" || !exists;
  if (!is_gone && error.detail("fault") != "guest")
    return address.port == kEnvdPort ? envd_error(call.request, error) : error_response(error);
  // The SDKs look for these words.
  json::object body{
      {"sandboxId", model::compact_id(address.sandbox_id)},
      {"message", is_gone ? "The sandbox was not found" : "The sandbox is running but port is not open"},
      {"code", 502}};
  if (!is_gone) body["port"] = address.port;
  if (!is_gone) body["cause"] = error.what();
  return json_response(502, body);
}

}  // namespace

Task<http::Response> Proxy::handle(http::Request& request) {
  return is_for_a_sandbox(request) ? serve(request) : rest_.handle(request);
}

Task<http::Response> Proxy::serve(http::Request& request) {
  const std::optional<control::PortAddress> named = ingress::port_in_host(request);
  const bool is_ours = !named || named->port == kEnvdPort || named->port == kInterpreterPort;
  if (is_ours && is_preflight(request)) co_return answer_preflight(request);
  const std::string request_id = request_id_of(request);
  Call call{.services = services_, .request = request, .route = {}, .parameters = {}, .tenant = {}};
  control::PortAddress address;
  const Route* route = nullptr;
  http::Response response;
  try {
    address = address_of(request);
    if (!address.sandbox_id.empty() && !services_.roster.find_anywhere(address.sandbox_id))
      throw Error(ErrorKind::not_found, "there is no such sandbox");
    route = &route_to(address.port, call);
    const bool needs_token = route->credential != Credential::none;
    if (needs_token) co_await check_token(call, address);
    call.parameters["sandbox_id"] = address.sandbox_id;
    call.parameters["port"] = std::to_string(address.port);
    Task<http::Response> answering = needs_token ? answer_for_caller(*route, call) : route->handle(call);
    response = co_await std::move(answering);
  } catch (const std::exception& failure) {
    response = refusal_for(call, address, as_error(failure, request_id));
  }
  if (route != nullptr && route->credential != Credential::none)
    audit_request(*route, call, response, request_id);
  if (address.port == kEnvdPort || address.port == kInterpreterPort) allow_any_origin(request, response);
  co_return response;
}

}  // namespace paddock::api::e2b
