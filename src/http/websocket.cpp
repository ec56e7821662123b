#include "http/websocket.h"

#include <wslay/wslay.h>

#include <openssl/sha.h>

#include "sys/crypto.h"
#include "sys/files.h"
#include "sys/ids.h"

namespace paddock::http {
namespace {

constexpr std::uint64_t kMaxWebSocketMessage = 2 * kMiB;
constexpr Duration kStalledSocketPatience = 1h;

}  // namespace

Response accept_websocket(const Request& request) {
  const std::string_view key = request.headers.find("sec-websocket-key").value_or("");
  if (!request.asks_for_upgrade() || !request.headers.lists("upgrade", "websocket") || key.empty() ||
      request.headers.find("sec-websocket-version") != "13")
    throw Error(ErrorKind::invalid, "this route takes a WebSocket handshake, of version 13");
  const std::string salted = std::string(key) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const unsigned char*>(salted.data()), salted.size(), digest.data());
  std::string proof;
  sys::append_base64(proof, {reinterpret_cast<const char*>(digest.data()), digest.size()});
  Response response = switch_protocols("websocket");
  response.headers.add("sec-websocket-accept", proof);
  return response;
}

void ask_for_websocket(Headers& headers) {
  std::string key;
  sys::append_base64(key, sys::random_bytes(16));
  headers.add("connection", "upgrade");
  headers.add("upgrade", "websocket");
  headers.add("sec-websocket-version", "13");
  headers.add("sec-websocket-key", key);
}

struct WebSocket::Callbacks {
  static ssize_t take_input(wslay_event_context* context, std::uint8_t* buffer, std::size_t size, int,
                            void* self) {
    std::string_view& unparsed = static_cast<WebSocket*>(self)->unparsed_;
    const std::size_t count = unparsed.copy(reinterpret_cast<char*>(buffer), size);
    unparsed.remove_prefix(count);
    if (count > 0) return static_cast<ssize_t>(count);
    wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
    return -1;
  }

  static ssize_t give_output(wslay_event_context*, const std::uint8_t* data, std::size_t size, int,
                             void* self) {
    static_cast<WebSocket*>(self)->output_.append(reinterpret_cast<const char*>(data), size);
    return static_cast<ssize_t>(size);
  }

  static int make_mask(wslay_event_context*, std::uint8_t* buffer, std::size_t size, void*) {
    sys::random_bytes(size).copy(reinterpret_cast<char*>(buffer), size);
    return 0;
  }

  static void on_message(wslay_event_context*, const wslay_event_on_msg_recv_arg* message, void* self) {
    if (wslay_is_ctrl_frame(message->opcode) != 0) return;
    static_cast<WebSocket*>(self)->received_.push_back(
        {message->opcode == WSLAY_BINARY_FRAME,
         std::string(message->msg, message->msg + message->msg_length)});
  }
};

WebSocket::WebSocket(Upgraded connection, Side side) : connection_(std::move(connection)) {
  const wslay_event_callbacks callbacks{.recv_callback = Callbacks::take_input,
                                        .send_callback = Callbacks::give_output,
                                        .genmask_callback = Callbacks::make_mask,
                                        .on_msg_recv_callback = Callbacks::on_message};
  const auto make = side == Side::server ? wslay_event_context_server_init : wslay_event_context_client_init;
  if (make(&context_, &callbacks, this) != 0) throw std::bad_alloc();
  wslay_event_config_set_max_recv_msg_length(context_, kMaxWebSocketMessage);
}

WebSocket::~WebSocket() { wslay_event_context_free(context_); }

Task<std::optional<WebSocket::Message>> WebSocket::receive(Deadline deadline) {
  std::string& input = connection_.early;
  while (received_.empty()) {
    if (wslay_event_want_read(context_) == 0) co_return std::nullopt;
    std::size_t count = input.size();
    if (count == 0) count = co_await connection_.peer.read(input, deadline);
    unparsed_ = input;
    if (count == 0 || wslay_event_recv(context_) != 0) wslay_event_shutdown_read(context_);
    input.clear();
    if (wslay_event_want_write(context_) != 0)
      co_await flush(std::min(deadline, after(kStalledSocketPatience)));
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "timed out waiting for a message");
  }
  Message message = std::move(received_.front());
  received_.pop_front();
  co_return message;
}

Task<> WebSocket::send(std::string_view data, bool is_binary) {
  const std::uint8_t opcode = is_binary ? WSLAY_BINARY_FRAME : WSLAY_TEXT_FRAME;
  const wslay_event_msg message{
      .opcode = opcode, .msg = reinterpret_cast<const std::uint8_t*>(data.data()), .msg_length = data.size()};
  if (wslay_event_queue_msg(context_, &message) != 0)
    throw Error(ErrorKind::unavailable, "the WebSocket is closed");
  return flush(after(kStalledSocketPatience));
}

Task<> WebSocket::ping() {
  const wslay_event_msg message{.opcode = WSLAY_PING, .msg = nullptr, .msg_length = 0};
  wslay_event_queue_msg(context_, &message);
  return flush(after(kStalledSocketPatience));
}

Task<> WebSocket::flush(Deadline deadline) {
  const sys::Semaphore::Permit turn = co_await writing_.acquire(1, deadline);
  if (!turn || is_torn_) throw Error(ErrorKind::unavailable, "the peer has stopped reading");
  wslay_event_send(context_);
  is_torn_ = true;
  co_await connection_.peer.write(output_, deadline);
  is_torn_ = false;
  output_.clear();
}

Task<> WebSocket::close(std::uint16_t code, Duration patience) {
  const Deadline deadline = after(patience);
  try {
    co_await flush(deadline);  // A close would overtake what is queued.
    wslay_event_queue_close(context_, code, nullptr, 0);
    co_await flush(deadline);
  } catch (const Error&) {
    is_torn_ = true;
  }
}

}  // namespace paddock::http
