#include "link/wire.h"

#include "link/bytes.h"
#include "sys/error.h"
#include "sys/ids.h"

namespace paddock::link {
namespace {

// Header: type (1), payload length (2), its complement (2), bytes received so far (8).
constexpr std::size_t kHeaderSize = 13;
constexpr char kTrailer = '\xaf';
constexpr std::size_t kTokenSize = 16;
constexpr std::size_t kHelloSize = sizeof kVersion + 2 * kTokenSize;
constexpr std::size_t kWelcomeSize = sizeof kVersion + 1;
// Below this, an acknowledgement waits for a data frame to ride on.
constexpr std::size_t kAcknowledgeAfter = Wire::kMaxUnacknowledged / 4;

[[noreturn]] void violation(std::string_view what) { throw Error(ErrorKind::protocol, "{}", what); }

}  // namespace

Wire::Wire(Side side, Listener listener) : side_(side), listener_(std::move(listener)) {
  if (side == Side::host) epoch_ = sys::random_bytes(kTokenSize);
}

void Wire::attach() {
  nonce_ = sys::random_bytes(kTokenSize);
  phase_ = Phase::seeking_nonce;
  stale_bytes_ = 0;
  input_.clear();
  restart_output();
  // The guest may hold the start of a frame. Zeros complete it, and spoil its trailer.
  output_.append(kHeaderSize + kMaxPayload + 1, '\0');
  std::string hello;
  append_number(hello, kVersion);
  write_frame(FrameType::hello, hello + nonce_ + epoch_);
}

void Wire::feed(std::string_view bytes) {
  const bool buffered = !input_.empty();
  if (buffered) bytes = input_.append(bytes);
  std::size_t used = 0;
  for (std::size_t step = 1; step != 0; used += step) {
    step = phase_ == Phase::seeking_nonce ? skip_stale(bytes.substr(used)) : read_frame(bytes.substr(used));
  }
  if (buffered) {
    input_.erase(0, used);
  } else {
    input_.assign(bytes.substr(used));
  }
}

std::size_t Wire::skip_stale(std::string_view bytes) {
  if (const auto at = bytes.find(nonce_); at != std::string_view::npos) {
    phase_ = Phase::awaiting_welcome;
    return at + kTokenSize;
  }
  const std::size_t stale = bytes.size() - std::min(bytes.size(), kTokenSize - 1);
  stale_bytes_ += stale;
  if (stale_bytes_ > kMaxStale) violation("no answer to the link's greeting");
  return stale;
}

std::size_t Wire::read_frame(std::string_view bytes) {
  if (bytes.empty()) return 0;
  if (side_ == Side::guest && bytes[0] == '\0') return std::min(bytes.find_first_not_of('\0'), bytes.size());
  // The guest drops a spoiled frame, as only a cut makes one. The host has no such excuse to allow.
  const auto spoiled = [this](std::size_t size) {
    if (side_ == Side::host) violation("a malformed frame on the link");
    return size;
  };
  const auto type = static_cast<FrameType>(bytes[0]);
  if (type < FrameType::hello || type > FrameType::data) return spoiled(1);
  if (bytes.size() < kHeaderSize) return 0;
  const auto length = number_at<std::uint16_t>(bytes, 1);
  if (length > kMaxPayload || (length ^ number_at<std::uint16_t>(bytes, 3)) != 0xffff) {
    return spoiled(kHeaderSize);
  }
  const std::size_t size = kHeaderSize + length + 1;
  if (bytes.size() < size) return 0;
  if (bytes[size - 1] != kTrailer) return spoiled(size);

  const auto peer_received = number_at<std::uint64_t>(bytes, 5);
  const std::string_view payload = bytes.substr(kHeaderSize, length);
  if (type == FrameType::hello && side_ == Side::guest && length >= kHelloSize) {
    on_hello(peer_received, payload);
  } else if (type == FrameType::welcome && phase_ == Phase::awaiting_welcome && length >= kWelcomeSize) {
    on_welcome(peer_received, payload);
  } else if (type == FrameType::data && phase_ == Phase::open) {
    on_data(peer_received, payload);
  } else {
    return spoiled(size);
  }
  return size;
}

void Wire::on_hello(std::uint64_t peer_received, std::string_view payload) {
  const std::string_view nonce = payload.substr(sizeof kVersion, kTokenSize);
  const std::string_view epoch = payload.substr(sizeof kVersion + kTokenSize, kTokenSize);
  const bool resumed = epoch == epoch_;
  if (!resumed) {
    epoch_ = epoch;
    unacknowledged_ = {};
    received_ = acknowledged_ = framed_ = 0;
  } else {
    acknowledge(peer_received);
  }
  restart_output();
  output_ = nonce;
  std::string welcome;
  append_number(welcome, kVersion);
  append_number(welcome, resumed);
  write_frame(FrameType::welcome, welcome);
  framed_ = acknowledged_;
  phase_ = Phase::open;
  if (!resumed) listener_.on_new_epoch();
}

void Wire::on_welcome(std::uint64_t peer_received, std::string_view payload) {
  if (const auto version = number_at<std::uint32_t>(payload, 0); version != kVersion) {
    violation(fmt::format("the guest speaks link version {}, not {}", version, kVersion));
  }
  if (opened_before_ && payload[sizeof kVersion] == 0) violation("the guest has forgotten the link's stream");
  acknowledge(peer_received);
  framed_ = acknowledged_;
  phase_ = Phase::open;
  opened_before_ = true;
}

void Wire::on_data(std::uint64_t peer_received, std::string_view payload) {
  acknowledge(peer_received);
  received_ += payload.size();
  if (!payload.empty()) listener_.on_data(payload);
}

void Wire::acknowledge(std::uint64_t peer_received) {
  if (peer_received < acknowledged_ || peer_received > framed_) {
    violation("an acknowledgement of bytes that were never sent");
  }
  unacknowledged_.drop(peer_received - acknowledged_);
  acknowledged_ = peer_received;
}

std::string_view Wire::output() {
  if (output_taken_ == output_.size()) {
    restart_output();
    const std::string_view unframed = unacknowledged_.view().substr(framed_ - acknowledged_);
    if (phase_ == Phase::open && (!unframed.empty() || received_ - received_and_told_ >= kAcknowledgeAfter)) {
      // A whole frame then fits one write to the guest's serial port.
      const std::string_view payload = unframed.substr(0, kMaxPayload - kHeaderSize - 1);
      write_frame(FrameType::data, payload);
      framed_ += payload.size();
    }
  }
  return std::string_view(output_).substr(output_taken_);
}

void Wire::restart_output() {
  output_.clear();
  output_taken_ = 0;
}

void Wire::write_frame(FrameType type, std::string_view payload) {
  const auto length = static_cast<std::uint16_t>(payload.size());
  append_number(output_, type);
  append_number(output_, length);
  append_number(output_, static_cast<std::uint16_t>(~length));
  append_number(output_, received_);
  output_.append(payload).push_back(kTrailer);
  received_and_told_ = received_;
}

}  // namespace paddock::link
