#include "link/channel.h"

#include "link/bytes.h"
#include "link/endpoint.h"
#include "sys/error.h"

namespace paddock::link {
namespace {

// Type (1), payload length (4).
constexpr std::size_t kMessageHeaderSize = 5;

}  // namespace

void Channel::send(MessageType type, std::string_view head, std::string_view body) {
  if (closed() || finished_) return;
  std::string header;
  append_number(header, type);
  append_number(header, static_cast<std::uint32_t>(head.size() + body.size()));
  outgoing_.append(header);
  outgoing_.append(head);
  outgoing_.append(body);
  endpoint_->resume_sending(*this);
}

void Channel::finish() {
  if (closed()) return;
  finished_ = true;
  endpoint_->resume_sending(*this);
}

void Channel::cancel() {
  outgoing_ = {};  // The reset may wait long for a guest that is stuck.
  if (!closed()) endpoint_->reset(*this);
}

std::optional<Message> Channel::receive() {
  const std::string_view bytes = incoming_.view();
  const std::size_t length = bytes.size() < kMessageHeaderSize ? 0 : number_at<std::uint32_t>(bytes, 1);
  if (length > kMaxMessage) throw Error(ErrorKind::protocol, "a message of {} bytes on the link", length);
  const std::size_t size = kMessageHeaderSize + length;
  // A message larger than the window needs room to finish arriving.
  release_window(std::min(size, bytes.size()));
  if (bytes.size() < size) return std::nullopt;

  Message message{static_cast<MessageType>(bytes[0]), std::string(bytes.substr(kMessageHeaderSize, length))};
  incoming_.drop(size);
  window_released_ = 0;
  return message;
}

void Channel::release_window(std::size_t held) {
  if (!closed() && held > window_released_) endpoint_->consume(*this, held - window_released_);
  window_released_ = held;
}

}  // namespace paddock::link
