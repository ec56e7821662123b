#include "link/stream.h"

namespace paddock::link {
namespace {

constexpr std::size_t kStreamPiece = 256 * kKiB;

}  // namespace

Task<std::size_t> CallStream::read(std::string& buffer, Deadline deadline) {
  if (input_ended_) co_return 0;
  std::optional<Message> message = co_await call_.receive(deadline);
  if (!message) throw no_answer();
  input_ended_ = message->type == MessageType::end;
  if (input_ended_) co_return 0;
  const std::size_t count = message->payload.size();
  call_.decode([&] {
    if (message->type != MessageType::data || count == 0)
      throw Error(ErrorKind::protocol, "a message that is no part of a stream");
  });
  if (buffer.empty()) {
    buffer = std::move(message->payload);
  } else {
    buffer += message->payload;
  }
  co_return count;
}

Task<> CallStream::write(std::string_view data, Deadline deadline) {
  for (std::size_t at = 0; at < data.size(); at += kStreamPiece)
    call_.send(MessageType::data, data.substr(at, kStreamPiece));
  return call_.wait_for_room(deadline);
}

void CallStream::end_output() {
  call_.send(MessageType::end, "");
  call_.finish();
}

}  // namespace paddock::link
