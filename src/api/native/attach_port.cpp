#include "api/native/attach_port.h"

#include "api/native/errors.h"
#include "api/native/frames.h"

namespace paddock::api::native {
namespace {

constexpr Duration kQuietPortPatience = 24h;
constexpr Duration kStalledPortPatience = 1h;
// For a guest's server to read what a client that has gone had sent.
constexpr Duration kLastBytesPatience = 10min;

Task<> carry_to_port(http::WebSocket& socket, sys::Duplex& port) {
  bool is_open = true;
  for (;;) {
    const std::optional<http::WebSocket::Message> message = co_await socket.receive(kUntilCancelled);
    if (is_open && (!message || !message->is_binary)) {
      port.end_output();
      is_open = false;
    }
    if (!message) break;
    try {
      if (is_open) co_await port.write(message->data, after(kStalledPortPatience));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::timed_out) throw;
      is_open = false;  // The other direction tells why, after what the guest has sent.
    }
  }
  co_await port.drain(after(kLastBytesPatience));
}

Task<> carry_from_port(http::WebSocket& socket, sys::Duplex& port) {
  for (std::string bytes;; bytes.clear()) {
    std::optional<Error> failure;
    try {
      co_await port.read(bytes, after(kQuietPortPatience));
    } catch (const Error& error) {
      failure = error;
    }
    if (failure) {
      const Frames frames{make_frame("error", error_frame(*failure)), closed_frame("error")};
      for (const Frame& frame : frames) co_await socket.send(frame.text);
      co_return;
    }
    if (bytes.empty()) break;
    co_await socket.send(bytes, true);
  }
  // The guest may still be reading, so the other direction goes on until the client agrees.
  co_await socket.close(http::WebSocket::kNormalClose, kStalledPortPatience);
  co_await sys::sleep_until(after(kStalledPortPatience));
}

}  // namespace

Task<> relay_to_port(http::WebSocket& socket, sys::Duplex& port) {
  return sys::race(carry_to_port(socket, port), carry_from_port(socket, port));
}

}  // namespace paddock::api::native
