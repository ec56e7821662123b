#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "link/byte_queue.h"
#include "sys/files.h"

namespace paddock::link {

class Endpoint;

enum class MessageType : std::uint8_t {
  request = 1,
  reply,
  error,
  input,
  started,
  gap,
  out,
  err,
  exit,
  data,
  end
};

struct Message {
  MessageType type{};
  std::string payload;
};

// One call: an HTTP/2 stream that carries whole messages each way. The peer may send only a window's
// worth beyond what `receive` has taken.
class Channel {
 public:
  static constexpr std::size_t kMaxMessage = 4 * kMiB;

  const std::string& method() const { return method_; }

  // `head` and `body` together are the payload. Does nothing once the channel is closed.
  void send(MessageType type, std::string_view head, std::string_view body = {});
  // Nothing follows what was sent.
  void finish();
  // Abandons the call in both directions.
  void cancel();
  std::size_t unsent() const { return outgoing_.size(); }

  // Throws if the peer announces a message over the limit.
  std::optional<Message> receive();
  // True once nothing more will arrive or be sent.
  bool closed() const { return endpoint_ == nullptr; }
  // The peer has sent all that it will.
  bool peer_finished() const { return peer_finished_; }
  // Closed by a new epoch, and not by the caller, who may be back.
  bool was_cut() const { return cut_; }

  // Called when a message may have arrived, `unsent` has fallen, or the channel has closed.
  std::function<void()> on_change;

 private:
  friend class Endpoint;
  void release_window(std::size_t held);

  Endpoint* endpoint_ = nullptr;
  std::int32_t stream_id_ = 0;
  std::string method_;
  ByteQueue incoming_;
  std::size_t window_released_ = 0;  // How much at the front of `incoming_` no longer holds the window.
  ByteQueue outgoing_;
  bool finished_ = false;
  bool peer_finished_ = false;
  bool cut_ = false;
  bool changed_ = false;
};

}  // namespace paddock::link
