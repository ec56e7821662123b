#pragma once

#include <deque>

#include "http/message.h"
#include "sys/semaphore.h"

struct wslay_event_context;

namespace paddock::http {

// The 101 for a client's handshake. Throws if the request is not one.
Response accept_websocket(const Request& request);
// Makes a client's request a handshake.
void ask_for_websocket(Headers& headers);

// One task may receive while others send.
class WebSocket {
 public:
  enum class Side : std::uint8_t { server, client };
  static constexpr std::uint16_t kNormalClose = 1000;
  static constexpr std::uint16_t kPolicyViolation = 1008;
  static constexpr std::uint16_t kServiceRestart = 1012;

  struct Message {
    bool is_binary = false;
    std::string data;
  };

  WebSocket(Upgraded connection, Side side);
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  ~WebSocket();

  // Empty once the peer has closed, gone, or broken the protocol.
  Task<std::optional<Message>> receive(Deadline deadline);
  Task<> send(std::string_view data, bool is_binary = false);
  Task<> ping();
  // It never throws. Messages that the peer has sent before it learns of this can still be received.
  Task<> close(std::uint16_t code, Duration patience = 2s);

 private:
  struct Callbacks;

  Task<> flush(Deadline deadline);

  Upgraded connection_;
  std::string_view unparsed_;
  std::string output_;
  std::deque<Message> received_;
  sys::Semaphore writing_{1};
  bool is_torn_ = false;  // A write has stopped in the middle of a frame.
  wslay_event_context* context_ = nullptr;
};

}  // namespace paddock::http
