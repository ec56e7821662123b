#include "cli/client.h"

#include <thread>

#include "cli/home_lock.h"
#include "http/sse.h"
#include "model/network_rules.h"
#include "model/sandbox.h"
#include "sys/ids.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// Longer than the server waits for anything on a request's behalf.
constexpr Duration kServerPatience = 3min;
// A connection that has been idle for longer may have outlived its server.
constexpr Duration kReuseWithin = 1s;

struct ErrorEnvelope {
  struct Detail {
    std::string key;
    std::string value;
  };
  std::string code;
  std::string message;
  bool retryable = false;
  std::vector<Detail> details;
};
BOOST_DESCRIBE_STRUCT(ErrorEnvelope::Detail, (), (key, value))
BOOST_DESCRIBE_STRUCT(ErrorEnvelope, (), (code, message, retryable, details))

}  // namespace

std::optional<ServerAddress> find_server(const Paths& paths) {
  const auto key = environment_variable("PADDOCK_API_KEY");
  if (const auto url = environment_variable("PADDOCK_URL")) {
    if (!key) throw Error(ErrorKind::invalid, "PADDOCK_URL is set, so PADDOCK_API_KEY must be too");
    return ServerAddress{*url, *key};
  }
  // The lock proves that the address is our server's, and not a stranger's who took the port later.
  // A server's first start can take minutes, to try the engines.
  for (const Deadline deadline = after(10min); sys::FileLock::is_held(paths.lock_file());) {
    if (HomeLock::command_holding(paths)) break;
    if (const auto url = sys::read_file_if_exists(paths.url_file())) {
      return ServerAddress{std::string(sys::trim(*url)), key ? *key : read_key_file(paths.key_file())};
    }
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "the server is taking too long to start");
    std::this_thread::sleep_for(10ms);
  }
  return std::nullopt;
}

ServerAddress require_server(const Paths& paths) {
  for (const Deadline deadline = after(1s); Clock::now() < deadline; std::this_thread::sleep_for(20ms)) {
    if (auto server = find_server(paths)) return std::move(*server);
  }
  throw Error(ErrorKind::failed_precondition, "no server is running for {} (start one with `paddock serve`)",
              paths.home.native());
}

ApiClient::ApiClient(Loop& loop, const ServerAddress& server) : loop_(loop), api_key_(server.api_key) {
  const http::Origin origin = http::parse_origin(server.url);
  host_ = sys::split(server.url, '/').at(2);
  connect_ = [origin] { return sys::connect_tcp(origin.host, origin.port, 10s); };
  if (origin.is_https)
    begin_tls_ = [trust = http::TlsClient(), origin] { return trust.connect_to(origin.host, false); };
}

ApiClient::ApiClient(Loop& loop, Connector connect, std::string api_key)
    : loop_(loop), connect_(std::move(connect)), api_key_(std::move(api_key)) {}

http::ClientRequest ApiClient::request(std::string method, std::string target,
                                       const json::value& body) const {
  http::ClientRequest request{
      .method = std::move(method), .target = std::move(target), .headers = {}, .body = {}};
  request.headers.add("authorization", "Bearer " + api_key_);
  request.headers.add("idempotency-key", sys::random_hex(16));
  if (!body.is_null()) {
    request.headers.add("content-type", "application/json");
    request.body = json::serialize(body);
  }
  return request;
}

Task<json::value> ApiClient::send(http::ClientRequest request, http::Headers* answer_headers) {
  std::unique_ptr<http::Client> connection = take_connection();
  const Deadline deadline = after(kServerPatience);
  const http::Response response = co_await connection->send(request, deadline);
  const std::string body = co_await connection->read_all(deadline);
  give_back(std::move(connection));
  if (answer_headers != nullptr) *answer_headers = response.headers;
  co_return parse_answer(response.status, body);
}

Task<json::array> ApiClient::get_all(std::string path) {
  json::array all;
  for (std::string cursor;;) {
    const json::value page =
        co_await get(fmt::format("{}{}limit=1000{}{}", path, path.find('?') == std::string::npos ? '?' : '&',
                                 cursor.empty() ? "" : "&cursor=", cursor));
    for (const json::value& item : page.at("data").as_array()) all.push_back(item);
    cursor = text_at(page, "next_cursor");
    if (cursor.empty()) co_return all;
  }
}

Task<> ApiClient::follow(std::string target, const EventHandler& handle) {
  http::ClientRequest stream = request("GET", std::move(target));
  stream.headers.add("accept", std::string(http::kEventStreamType));
  const std::unique_ptr<http::Client> connection = take_connection();
  co_await expect(*connection, std::move(stream), 200);
  for (http::SseParser parser;;) {
    const std::string bytes = co_await connection->read_some(after(kServerPatience));
    if (bytes.empty()) co_return;
    for (const http::SseParser::Event& event : parser.feed(bytes)) {
      if (event.name == "operation.error" || event.name == "error")
        throw error_from(sys::parse_json(event.data));
      if (!event.data.empty()) handle(sys::parse_json(event.data));
    }
  }
}

Task<json::value> ApiClient::wait_for_operation(const json::value& accepted) {
  if (const json::value* finished = accepted.as_object().if_contains("operation")) co_return *finished;
  const std::string path = "/v1/operations/" + text_at(accepted, "operation_id");
  const EventHandler ignore = [](const json::value&) {};
  co_await follow(path + "/events", ignore);
  co_return co_await get(path);
}

std::unique_ptr<http::Client> ApiClient::take_connection() {
  if (idle_ && Clock::now() < idle_until_) return std::move(idle_);
  return client_on(connect_());
}

Task<std::unique_ptr<http::Client>> ApiClient::open_connection(sys::Workers& workers) {
  co_return client_on(co_await workers.run(std::cref(connect_)));
}

std::unique_ptr<http::Client> ApiClient::client_on(sys::Fd socket) {
  return std::make_unique<http::Client>(loop_, std::move(socket), host_, begin_tls_ ? begin_tls_() : nullptr);
}

void ApiClient::give_back(std::unique_ptr<http::Client> connection) {
  if (!connection->reusable()) return;
  idle_ = std::move(connection);
  idle_until_ = after(kReuseWithin);
}

Error error_from(const json::value& envelope) {
  const auto fields = sys::from_json<ErrorEnvelope>(envelope);
  Error error(fields.retryable ? ErrorKind::unavailable : ErrorKind::failed_precondition, "{}",
              fields.message);
  for (const auto& [key, value] : fields.details) error = std::move(error).with(key, value);
  return std::move(error).with("code", fields.code);
}

json::value parse_answer(int status, std::string_view body) {
  if (!body.starts_with('{')) {
    throw Error(ErrorKind::failed_precondition, "the server's answer (status {}) is not Paddock's: {}",
                status, sys::quote(body));
  }
  json::value answer = sys::parse_json(body);
  if (status < 300) return answer;
  const json::value* wrapped = answer.as_object().if_contains("error");  // On a session's own routes.
  throw error_from(wrapped != nullptr && wrapped->is_object() ? *wrapped : answer);
}

Task<http::Response> expect(http::Client& connection, http::ClientRequest request, int status) {
  http::Response response = co_await connection.send(request, after(kServerPatience));
  if (response.status == status) co_return response;
  parse_answer(response.status, co_await connection.read_all(after(kServerPatience)));
  throw Error(ErrorKind::protocol, "the server answered with status {}, not {}", response.status, status);
}

json::value result_of(const json::value& operation) {
  const std::string state = text_at(operation, "state");
  if (state == "failed")
    throw Error(ErrorKind::internal, "{}", text_at(operation.at("terminal_error"), "message"));
  if (state != "succeeded") throw Error(ErrorKind::conflict, "the sandbox was deleted meanwhile");
  return operation.at("result");
}

std::string text_at(const json::value& object, std::string_view key) {
  const json::value* value = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

std::string sandbox_path(const std::string& id) {
  if (const auto known = model::parse_sandbox_id(id)) return "/v1/sandboxes/" + *known;
  throw Error(ErrorKind::invalid, "{} is not a sandbox's id (`paddock ls` lists them)", sys::quote(id));
}

std::string snapshot_path(const std::string& id) {
  if (sys::is_id(id, "snap_")) return "/v1/snapshots/" + id;
  throw Error(ErrorKind::invalid, "{} is not a snapshot's id (`paddock snapshot ls` lists them)",
              sys::quote(id));
}

std::string secret_path(const std::string& name) {
  model::validate_secret_name(name);
  return "/v1/secrets/" + name;
}

}  // namespace paddock::cli
