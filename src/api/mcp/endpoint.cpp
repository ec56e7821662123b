#include "api/mcp/endpoint.h"

#include <algorithm>

#include "api/access.h"
#include "api/mcp/grant_headers.h"
#include "api/native/errors.h"
#include "sys/ids.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::api::mcp {

namespace {

// A call counts against its tenant's limits only while one of its own requests is open, so this bounds the
// rest.
constexpr std::size_t kBytesOfACall = 512 * kKiB;
constexpr std::size_t kCopiesOfAMessage = 4;

Task<http::Response> read_message(const Call& call) {
  if (!call.request.headers.lists("content-type", "application/json"))
    throw Error(ErrorKind::wrong_media_type, "the body needs `Content-Type: application/json`");
  http::Response carrier;
  carrier.body = co_await call.request.read_body(kMaxMessage);
  co_return carrier;
}

// Any key may ask. What a tool may do is decided by the routes that it uses.
constexpr Route kRoute{"POST", "/mcp", Credential::api_key, read_message, model::Role::viewer};

// With the native API's status and headers.
http::Response refusal_of(const Error& error) {
  http::Response response = native::management_error(error, "");
  response.body = json::serialize(rpc_error(nullptr, RpcCode::refused, error.what()));
  if (error.kind() == ErrorKind::wrong_method) response.headers.add("allow", "POST");
  return response;
}

// A proxy may act on the headers, so they must say what the body does.
std::optional<json::object> check_headers(const http::Headers& headers, const Message& request) {
  const auto mismatch = [&request](std::string_view name) {
    return rpc_error(request.id, RpcCode::header_mismatch,
                     fmt::format("the header {} does not match the request", name));
  };
  const auto says = [&headers](std::string_view name, std::string_view value) {
    const auto is_named = [name](const auto& field) { return sys::equal_in_any_case(field.first, name); };
    return std::ranges::count_if(headers, is_named) == 1 && headers.find(name) == value;
  };
  const json::string* version = request.stated_version().if_string();
  if (version == nullptr) {
    const std::optional<std::string_view> stated = headers.find("mcp-protocol-version");
    if (!stated || is_handshake_version(*stated) || request.method == "initialize") return std::nullopt;
    return mismatch("MCP-Protocol-Version");
  }
  if (!says("mcp-protocol-version", *version)) return mismatch("MCP-Protocol-Version");
  if (!says("mcp-method", request.method)) return mismatch("Mcp-Method");
  const std::string tool = text_of(request.params, "name");
  if (request.method == "tools/call" && has_tool(tool) && !says("mcp-name", tool))
    return mismatch("Mcp-Name");
  return std::nullopt;
}

int status_of(const Message& request, const json::object& answer) {
  const json::value* error = answer.if_contains("error");
  // To the clients of a handshake, a 404 means that their session is gone.
  if (error == nullptr || request.stated_version().is_null()) return 200;
  return error->at("code") == json::value(static_cast<int>(RpcCode::method_not_found)) ? 404 : 400;
}

Task<std::unique_ptr<Workspace>> open_workspace(const Access& access, const GrantHeaders& headers) {
  Grant grant = co_await headers.resolve(access);
  co_return std::make_unique<Workspace>(access, std::move(grant));
}

Task<> send_event(const http::BodyWriter& write, json::value message) {
  const std::string event = message.is_null() ? http::sse_comment("keep-alive")
                                              : http::sse_event("message", json::serialize(message));
  co_await write(event);
}

}  // namespace

Task<http::Response> Endpoint::handle(http::Request& request) {
  const std::vector<std::string>& path = request.path;
  const bool is_ours =
      !path.empty() && path[0] == "mcp" && (path.size() == 1 || (path.size() == 2 && path[1].empty()));
  return is_ours ? admit_and_answer(request) : native_.handle(request);
}

Task<http::Response> Endpoint::admit_and_answer(http::Request& request) {
  Call call{.services = services_, .request = request, .route = kRoute.path};
  http::Response response;
  try {
    const std::optional<std::string_view> origin = request.headers.find("origin");
    if (origin && std::ranges::find(origins_, sys::to_lower(*origin)) == origins_.end())
      throw Error(ErrorKind::forbidden, "pages from {} may not use this server", sys::quote(*origin));
    if (request.method != "POST")
      co_return refusal_of(Error(ErrorKind::wrong_method, "/mcp takes POST: it keeps no stream or session"));
    const http::Response carrier = co_await answer_with_key(kRoute, call, call.bearer_key());
    response = answer(request, call.caller, std::string(call.bearer_token().value()), carrier.body);
  } catch (const Error& error) {
    response = refusal_of(error);
  }
  const std::string request_id = sys::make_id("req_");
  audit_request(kRoute, call, response, request_id);
  response.headers.add("x-request-id", request_id);
  co_return response;
}

http::Response Endpoint::answer(const http::Request& request, const control::Caller& caller,
                                std::string api_key, std::string_view text) {
  const GrantHeaders grant(request.headers);
  Message message = Message::parse(text);
  if (message.fault) return json_response(400, *message.fault);
  // A session is only a name, which tells whose request a cancellation means.
  const std::string session(request.headers.find("mcp-session-id").value_or(""));
  const std::string client = caller.key_id + "\n" + session;
  if (message.id.is_null()) {
    if (!session.empty()) calls_.cancel(client, message.cancelled_id());
    return {.status = 202};
  }
  if (const auto mismatch = check_headers(request.headers, message)) return json_response(400, *mismatch);
  if (const auto ready = answer_at_once(message)) {
    http::Response response = json_response(status_of(message, *ready), *ready);
    if (message.method == "initialize") response.headers.add("mcp-session-id", sys::random_hex(16));
    return response;
  }

  const Access access{.connect = [this] { return connect(); }, .api_key = std::move(api_key)};
  const WorkspaceSource source = [access, grant] { return open_workspace(access, grant); };
  // As a stream, it is cancelled when the client hangs up.
  http::Response response;
  response.headers.add("content-type", std::string(http::kEventStreamType));
  response.headers.add("cache-control", "no-cache");
  response.headers.add("x-accel-buffering", "no");
  response.stream = [this, client, source,
                     reservation = services_.tenants.throttle_of(caller.tenant)
                                       .hold_bytes(kBytesOfACall + kCopiesOfAMessage * text.size()),
                     message = std::move(message)](const http::BodyWriter& write) mutable {
    return calls_.run(client, std::move(message), source,
                      [&write](json::value outgoing) { return send_event(write, std::move(outgoing)); });
  };
  return response;
}

std::unique_ptr<http::Client> Endpoint::connect() {
  auto [ours, theirs] = sys::make_socket_pair();
  inner_.serve(std::move(theirs));
  return std::make_unique<http::Client>(loop_, std::move(ours), "localhost");
}

}  // namespace paddock::api::mcp
