#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "cli/context.h"
#include "http/client.h"

namespace paddock::cli {

struct ServerAddress {
  std::string url;
  std::string api_key;
};

// The server that PADDOCK_URL names, or else the one that is running for this PADDOCK_HOME.
std::optional<ServerAddress> find_server(const Paths& paths);
// Gives one that is just starting a moment, and otherwise says how to start one.
ServerAddress require_server(const Paths& paths);

// The native API, as the CLI uses it.
class ApiClient {
 public:
  using Connector = std::function<sys::Fd()>;

  ApiClient(Loop& loop, const ServerAddress& server);
  ApiClient(Loop& loop, Connector connect, std::string api_key);

  // With the API key, and a new idempotency key.
  http::ClientRequest request(std::string method, std::string target, const json::value& body = {}) const;
  // Throws the server's error.
  Task<json::value> send(http::ClientRequest request, http::Headers* answer_headers = nullptr);
  Task<json::value> get(std::string target) { return send(request("GET", std::move(target))); }

  // Every page of a listing.
  Task<json::array> get_all(std::string path);

  // Passes on each server-sent event, until the stream ends.
  using EventHandler = std::function<void(const json::value&)>;
  Task<> follow(std::string target, const EventHandler& handle);

  // The operation that a request began, once it has ended.
  Task<json::value> wait_for_operation(const json::value& accepted);

  // For an exchange that the caller conducts. Give the connection back once it is over.
  std::unique_ptr<http::Client> take_connection();
  // A new one, made on a thread, so that a distant server holds up no other stream.
  Task<std::unique_ptr<http::Client>> open_connection(sys::Workers& workers);
  void give_back(std::unique_ptr<http::Client> connection);

 private:
  std::unique_ptr<http::Client> client_on(sys::Fd socket);

  Loop& loop_;
  Connector connect_;
  std::function<http::TlsSession()> begin_tls_;
  std::string host_ = "localhost";
  std::string api_key_;
  std::unique_ptr<http::Client> idle_;
  Deadline idle_until_;
};

// An error envelope or an `error` frame as an exception. One that is retryable becomes `unavailable`.
Error error_from(const json::value& envelope);
// Throws if the status is not a success.
json::value parse_answer(int status, std::string_view body);
// Sends a request whose answer is not JSON. Throws the server's error unless the status is that one.
Task<http::Response> expect(http::Client& connection, http::ClientRequest request, int status);

// Throws unless the operation has succeeded.
json::value result_of(const json::value& operation);

std::string text_at(const json::value& object, std::string_view key);
// Throws unless `id` is a sandbox's.
std::string sandbox_path(const std::string& id);
std::string snapshot_path(const std::string& id);
std::string secret_path(const std::string& name);

}  // namespace paddock::cli
