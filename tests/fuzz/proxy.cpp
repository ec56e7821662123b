// A hostile guest's server against the proxy to its ports, and a hostile peer against a WebSocket. Whatever
// the guest answers, the client must read one response, or the start of one.
#include "http/proxy.h"

#include <sys/socket.h>

#include <cstdlib>

#include <boost/beast/http.hpp>

#include "api/guest_pages.h"
#include "http/server.h"
#include "http/websocket.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::http {
namespace {

// Says its bytes a few at a time, and keeps what it is told.
class ScriptedPeer final : public sys::Duplex {
 public:
  ScriptedPeer(std::string_view bytes, std::size_t piece) : unread_(bytes), piece_(piece) {}

  Task<std::size_t> read(std::string& buffer, Deadline /*deadline*/) override {
    const std::string_view piece = unread_.substr(0, piece_);
    buffer += piece;
    unread_.remove_prefix(piece.size());
    co_return piece.size();
  }
  Task<> write(std::string_view data, Deadline /*deadline*/) override {
    written += data;
    co_return;
  }
  void end_output() override {}

  std::string written;

 private:
  std::string_view unread_;
  std::size_t piece_;
};

class Front final : public Handler {
 public:
  explicit Front(std::shared_ptr<sys::Duplex> guest) : guest_(std::move(guest)) {}

  Task<Response> handle(Request& request) override {
    Response response;
    try {
      response = co_await forward(request, guest_);
    } catch (const Error& error) {
      response = refuse(error);
    }
    api::confine_cookies(response.headers, "");
    co_return response;
  }
  Response refuse(const Error& /*error*/) override { return {.status = 502}; }

 private:
  std::shared_ptr<sys::Duplex> guest_;
};

void require_one_response(std::string_view bytes, bool is_head) {
  namespace beast = boost::beast;
  beast::http::response_parser<beast::http::buffer_body> parser;
  parser.header_limit(UINT32_MAX);
  parser.body_limit(UINT64_MAX);
  parser.skip(is_head);
  beast::error_code error;
  bytes.remove_prefix(parser.put(boost::asio::buffer(bytes), error));
  if (error) std::abort();
  for (const auto& field : parser.get()) {
    if (field.name() != beast::http::field::set_cookie) continue;
    const std::vector<std::string_view> parts = sys::split(field.value(), ';');
    const auto is_domain = [](std::string_view part) {
      return sys::to_lower(sys::trim(part)).starts_with("domain=");
    };
    if (std::any_of(parts.begin() + 1, parts.end(), is_domain)) std::abort();
  }
  if (parser.get().result_int() == 101) return;
  std::string body(bytes.size(), '\0');
  parser.get().body().data = body.data();
  parser.get().body().size = body.size();
  while (!parser.is_done() && !bytes.empty() && !error)
    bytes.remove_prefix(parser.put(boost::asio::buffer(bytes), error));
  // Beast takes the line end after a chunk only together with the next chunk's size.
  const bool is_cut_after_chunk = error == beast::http::error::need_more && bytes == "\r\n";
  if (!is_cut_after_chunk && (error || !bytes.empty())) std::abort();
}

Task<> ask(Loop& loop, std::string request, std::shared_ptr<sys::Duplex> guest) {
  auto [client_end, server_end] = sys::make_socket_pair();
  sys::write_all(client_end.get(), request, "the server");
  sys::Stream client(loop, std::move(client_end));
  Front front(std::move(guest));
  Server server(loop, front);
  server.serve(std::move(server_end));
  std::string answer;
  // A server that never hangs up makes this throw, which is a finding.
  for (std::size_t count = 1; count > 0;) count = co_await client.read(answer, after(10s));
  co_await server.stop();
  require_one_response(answer, request.starts_with("HEAD"));
}

// Every message that one side accepts must come through to the other side unchanged.
Task<> echo_frames(std::shared_ptr<ScriptedPeer> peer, WebSocket::Side side) {
  std::vector<WebSocket::Message> messages;
  WebSocket socket({*peer, ""}, side);
  ScriptedPeer wire("", 1);
  WebSocket sender({wire, ""}, WebSocket::Side::client);
  for (;;) {
    std::optional<WebSocket::Message> message = co_await socket.receive(after(10s));
    if (!message) break;
    co_await sender.send(message->data, message->is_binary);
    messages.push_back(std::move(*message));
  }
  co_await socket.close(WebSocket::kNormalClose);

  ScriptedPeer replay(wire.written, 100);
  WebSocket receiver({replay, ""}, WebSocket::Side::server);
  for (const WebSocket::Message& expected : messages) {
    const std::optional<WebSocket::Message> message = co_await receiver.receive(after(10s));
    if (!message || message->data != expected.data || message->is_binary != expected.is_binary) std::abort();
  }
}

}  // namespace
}  // namespace paddock::http

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace http = paddock::http;
  constexpr std::array kRequests{
      "GET / HTTP/1.1\r\nconnection: close\r\n\r\n", "HEAD / HTTP/1.1\r\nconnection: close\r\n\r\n",
      "PUT / HTTP/1.1\r\nconnection: close\r\ncontent-length: 9\r\n\r\npart",
      "GET / HTTP/1.1\r\nconnection: upgrade, close\r\nupgrade: websocket\r\n\r\n"};
  // Sound starts, so that the fuzzer reaches the headers and the bodies.
  constexpr std::array kStarts{"",
                               "HTTP/1.1 ",
                               "HTTP/1.1 200 OK\r\n",
                               "HTTP/1.1 200 OK\r\nset-cookie: a=b;",
                               "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
                               "HTTP/1.1 101 Up\r\n"};
  if (size < 3) return 0;
  const std::size_t choice = data[0] % (kRequests.size() + 2);
  const bool is_http = choice < kRequests.size();
  const std::string bytes =
      (is_http ? kStarts.at(data[1] % kStarts.size()) : "") + std::string(data + 3, data + size);
  const auto peer = std::make_shared<http::ScriptedPeer>(bytes, data[2] + 1);
  const auto side = static_cast<http::WebSocket::Side>(choice % 2);
  paddock::Loop loop;
  paddock::sys::run(loop,
                    is_http ? http::ask(loop, kRequests.at(choice), peer) : http::echo_frames(peer, side));
  return 0;
}
