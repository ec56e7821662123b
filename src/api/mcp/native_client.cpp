#include "api/mcp/native_client.h"

#include "sys/ids.h"

namespace paddock::api::mcp {

namespace {

// Longer than the server waits for anything on a request's behalf.
constexpr Duration kAnswerPatience = 3min;
// A tool takes several requests, and should not be left half done by the rate limit.
constexpr Duration kRateLimitPatience = 5s;
constexpr Duration kRateLimitPause = 500ms;
// A connection that has been idle for longer may have outlived its server.
constexpr Duration kReuseWithin = 1s;

}  // namespace

NativeClient::NativeClient(Access access) : access_(std::move(access)), request_id_(sys::make_id("mcp_")) {}

http::ClientRequest NativeClient::request(std::string method, std::string target,
                                          const json::value& body) const {
  http::ClientRequest request{.method = std::move(method), .target = std::move(target)};
  request.headers.add("authorization", "Bearer " + access_.api_key);
  request.headers.add("idempotency-key", sys::random_hex(16));
  request.headers.add("x-request-id", request_id_);
  if (!body.is_null()) {
    request.headers.add("content-type", "application/json");
    request.body = json::serialize(body);
  }
  return request;
}

Task<std::unique_ptr<http::Client>> NativeClient::begin(const http::ClientRequest& request,
                                                        http::Response& head) {
  for (const Deadline last_try = after(kRateLimitPatience);;) {
    std::unique_ptr<http::Client> connection = std::move(idle_);
    if (!connection || Clock::now() > idle_until_) connection = access_.connect();
    // A streamed body begins anew with each copy.
    const http::ClientRequest attempt = request;  // NOLINT(performance-unnecessary-copy-initialization)
    head = co_await connection->send(attempt, after(kAnswerPatience));
    if (head.status < 300) co_return connection;
    const std::string body = co_await connection->read_all(after(kAnswerPatience));
    if (!body.starts_with('{'))
      throw Error(ErrorKind::unavailable, "the server answered {}: {}", head.status, sys::quote(body));
    const json::value envelope = sys::parse_json(body);
    if (text_of(envelope, "code") != "rate_limited" || Clock::now() > last_try) throw error_in(envelope);
    co_await sys::sleep_until(after(kRateLimitPause));
  }
}

Task<http::Response> NativeClient::exchange(http::ClientRequest request) {
  http::Response response;
  std::unique_ptr<http::Client> connection = co_await begin(request, response);
  response.body = co_await connection->read_all(after(kAnswerPatience));
  if (connection->reusable()) {
    idle_ = std::move(connection);
    idle_until_ = after(kReuseWithin);
  }
  co_return response;
}

Task<json::value> NativeClient::send(http::ClientRequest request) {
  const http::Response response = co_await exchange(std::move(request));
  co_return sys::parse_json(response.body);
}

Task<bool> NativeClient::follow(http::ClientRequest request, const EventHandler& handle) {
  request.headers.add("accept", std::string(http::kEventStreamType));
  http::Response head;
  const std::unique_ptr<http::Client> connection = co_await begin(request, head);
  if (!head.headers.lists("content-type", http::kEventStreamType)) co_return false;
  for (http::SseParser parser;;) {
    const std::string bytes = co_await connection->read_some(after(kAnswerPatience));
    if (bytes.empty()) co_return true;
    for (const http::SseParser::Event& event : parser.feed(bytes)) {
      if (!event.data.empty()) handle(event);
    }
  }
}

Task<json::value> NativeClient::finish(json::value accepted) {
  json::value operation = field_of(accepted, "operation");
  if (operation.is_null()) {
    const std::string path = "/v1/operations/" + text_of(accepted, "operation_id");
    const EventHandler ignore = [](const http::SseParser::Event&) {};
    co_await follow(request("GET", path + "/events"), ignore);
    operation = co_await get(path);
  }
  const std::string state = text_of(operation, "state");
  if (state == "failed") throw error_in(field_of(operation, "terminal_error"));
  if (state != "succeeded") throw Error(ErrorKind::conflict, "the operation is {}", state);
  co_return field_of(operation, "result");
}

Task<json::value> NativeClient::operate(http::ClientRequest request) {
  json::value accepted = co_await send(std::move(request));
  co_return co_await finish(std::move(accepted));
}

Error error_in(const json::value& envelope) {
  const std::string code = text_of(envelope, "code");
  ErrorKind kind = ErrorKind::failed_precondition;
  if (field_of(envelope, "retryable") == json::value(true)) kind = ErrorKind::unavailable;
  if (code == "rate_limited") kind = ErrorKind::rate_limited;
  if (code == "not_found") kind = ErrorKind::not_found;
  return {kind, "{}", text_of(envelope, "message")};
}

const json::value& field_of(const json::value& object, std::string_view key) {
  static const json::value null;
  const json::value* value = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return value != nullptr ? *value : null;
}

std::string text_of(const json::value& object, std::string_view key) {
  const json::value& value = field_of(object, key);
  return value.is_string() ? std::string(value.get_string()) : "";
}

}  // namespace paddock::api::mcp
