// A hostile client against the HTTP server.

#include <sys/socket.h>

#include "http/server.h"
#include "sys/json.h"
#include "sys/socket.h"

namespace paddock::http {
namespace {

class Echo final : public Handler {
 public:
  Task<Response> handle(Request& request) override {
    Response response;
    try {
      if (match_path("/v1/{id}:read", request.path)) response.body = co_await request.read_body(100);
    } catch (const Error& error) {
      response = refuse(error);
    }
    co_return response;
  }

  Response refuse(const Error& error) override {
    // The message goes into JSON, so it must be text.
    if (sys::decode<std::string>(sys::encode(std::string(error.what()))) != error.what()) std::abort();
    return {.status = 400};
  }
};

Task<> converse(Loop& loop, std::string_view bytes) {
  auto [client_end, server_end] = sys::make_socket_pair();
  sys::write_all(client_end.get(), bytes, "the server");
  ::shutdown(client_end.get(), SHUT_WR);
  sys::Stream client(loop, std::move(client_end));
  Echo handler;
  Server server(loop, handler);
  server.serve(std::move(server_end));
  std::string answers;
  // A server that never hangs up makes this throw, which is a finding.
  for (std::size_t count = 1; count > 0;) count = co_await client.read(answers, after(10s));
  co_await server.stop();
}

}  // namespace
}  // namespace paddock::http

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  paddock::Loop loop;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // Most inputs get a sound start, so that the fuzzer reaches the headers and the body.
  const std::string request = (size % 4 == 0 ? "" : "POST /v1/x:read HTTP/1.1\r\n") + std::string(bytes);
  paddock::sys::run(loop, paddock::http::converse(loop, request));
  return 0;
}
