#pragma once

#include <map>
#include <string>
#include <vector>

#include "api/mcp/protocol.h"
#include "http/server.h"

namespace paddock::control {
struct Caller;
struct Services;
}  // namespace paddock::control

namespace paddock::api::mcp {

// MCP over Streamable HTTP, at /mcp. `native` gets every other request, and the tools' own.
class Endpoint final : public http::Handler {
 public:
  Endpoint(Loop& loop, control::Services& services, http::Handler& native)
      : loop_(loop), services_(services), native_(native), inner_(loop, native) {}

  Task<http::Response> handle(http::Request& request) override;
  http::Response refuse(const Error& error) override { return native_.refuse(error); }
  // After the server that it answers for.
  Task<> stop() { return inner_.stop(); }

  // The server's own, such as "https://example.com:8443". A page from any other is refused.
  void set_origins(std::vector<std::string> origins) { origins_ = std::move(origins); }

 private:
  Task<http::Response> admit_and_answer(http::Request& request);
  http::Response answer(const http::Request& request, const control::Caller& caller, std::string api_key,
                        std::string_view text);
  std::unique_ptr<http::Client> connect();

  Loop& loop_;
  control::Services& services_;
  http::Handler& native_;
  // Tools reach the native API over socket pairs, so they are clients like any other.
  http::Server inner_;
  std::vector<std::string> origins_;
  Calls calls_;
};

}  // namespace paddock::api::mcp
