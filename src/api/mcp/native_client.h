#pragma once

#include <functional>
#include <memory>
#include <string>

#include "http/client.h"
#include "http/sse.h"
#include "sys/json.h"

namespace paddock::api::mcp {

// A way to the native API, and the key that it is used with.
struct Access {
  std::function<std::unique_ptr<http::Client>()> connect;
  std::string api_key;
};

// One tool call's requests to the native API, which applies the key's role and limits and keeps the audit
// trail. They share a request id. The server's errors are thrown: as `rate_limited`, `not_found`,
// `unavailable` if another try may help, and otherwise `failed_precondition`.
class NativeClient {
 public:
  explicit NativeClient(Access access);

  http::ClientRequest request(std::string method, std::string target, const json::value& body = {}) const;
  Task<http::Response> exchange(http::ClientRequest request);
  Task<json::value> send(http::ClientRequest request);
  Task<json::value> get(std::string target) { return send(request("GET", std::move(target))); }
  // Passes on each server-sent event. False if the answer was a success but no stream.
  using EventHandler = std::function<void(const http::SseParser::Event&)>;
  Task<bool> follow(http::ClientRequest request, const EventHandler& handle);
  // Waits for the operation that a request began, and returns its result. Throws unless it succeeds.
  Task<json::value> finish(json::value accepted);
  Task<json::value> operate(http::ClientRequest request);

 private:
  // Returns the connection, with the body still to be read.
  Task<std::unique_ptr<http::Client>> begin(const http::ClientRequest& request, http::Response& head);

  Access access_;
  std::string request_id_;
  std::unique_ptr<http::Client> idle_;
  Deadline idle_until_;
};

// An error envelope or an `error` event as an exception.
Error error_in(const json::value& envelope);
// Null, or empty, unless `object` is one and has that.
const json::value& field_of(const json::value& object, std::string_view key);
std::string text_of(const json::value& object, std::string_view key);

}  // namespace paddock::api::mcp
