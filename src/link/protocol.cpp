#include "link/protocol.h"

#include "link/bytes.h"
#include "sys/text.h"

namespace paddock::link {
namespace {

struct ErrorMessage {
  ErrorKind kind = ErrorKind::internal;
  std::string message;
  std::string reason;
};
BOOST_DESCRIBE_STRUCT(ErrorMessage, (), (kind, message, reason))

constexpr std::size_t kMaxErrorText = 4096;
constexpr std::uint64_t kMaxSeq = std::uint64_t{1} << 53;  // Clients may hold it in a double.

std::uint64_t checked_seq(std::uint64_t seq) {
  if (seq == 0 || seq >= kMaxSeq) throw Error(ErrorKind::protocol, "output numbered {}", seq);
  return seq;
}

}  // namespace

void send_error(Channel& channel, const Error& error) {
  channel.send(MessageType::error,
               sys::encode(ErrorMessage{error.kind(), error.what(), std::string(error.detail("reason"))}));
  channel.finish();
}

Error decode_error(std::string_view payload) {
  auto [kind, message, reason] = sys::decode<ErrorMessage>(payload);
  constexpr std::array kAllowed{ErrorKind::invalid,
                                ErrorKind::not_found,
                                ErrorKind::conflict,
                                ErrorKind::busy,
                                ErrorKind::rate_limited,
                                ErrorKind::forbidden,
                                ErrorKind::idempotency_conflict};
  if (std::ranges::find(kAllowed, kind) == kAllowed.end()) kind = ErrorKind::failed_precondition;
  const bool plain = message.size() <= kMaxErrorText &&
                     std::ranges::none_of(message, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
  Error error(kind, "{}", plain ? message : sys::quote(message, kMaxErrorText));
  if (reason.empty() || reason.size() > 64 || !sys::is_word(reason, "_")) return error;
  return std::move(error).with("reason", reason);
}

void send_output(Channel& channel, const model::OutputChunk& chunk) {
  std::string seq;
  append_number(seq, chunk.seq);
  channel.send(chunk.stream == model::OutputStream::out ? MessageType::out : MessageType::err, seq,
               chunk.data);
}

model::ProcessEvent decode_event(Message message) {
  switch (message.type) {
    case MessageType::started:
      return sys::decode<model::ProcessStarted>(message.payload);
    case MessageType::exit:
      return sys::decode<model::ProcessExit>(message.payload);
    case MessageType::gap: {
      const auto gap = sys::decode<model::OutputGap>(message.payload);
      checked_seq(gap.next_seq);
      return gap;
    }
    case MessageType::out:
    case MessageType::err: {
      if (message.payload.size() <= sizeof(std::uint64_t)) break;
      const std::uint64_t seq = checked_seq(number_at<std::uint64_t>(message.payload, 0));
      message.payload.erase(0, sizeof seq);
      return model::OutputChunk{
          .seq = seq,
          .stream = message.type == MessageType::out ? model::OutputStream::out : model::OutputStream::err,
          .data = std::move(message.payload)};
    }
    default:
      break;
  }
  throw Error(ErrorKind::protocol, "a message that is no process event");
}

}  // namespace paddock::link
