#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "link/byte_queue.h"
#include "sys/files.h"

namespace paddock::link {

// The version of everything in this folder. Both ends state theirs when the transport attaches.
constexpr std::uint32_t kVersion = 1;

enum class Side : std::uint8_t { host, guest };

// One reliable byte stream over a transport that can be cut at any byte, and that may deliver the
// stale tail of an old connection at the start of a new one. It does no I/O. docs/link.md has the format.
class Wire {
 public:
  static constexpr std::size_t kMaxPayload = 32 * kKiB;
  static constexpr std::size_t kMaxUnacknowledged = 1 * kMiB;
  static constexpr std::size_t kMaxStale = 16 * kMiB;

  struct Listener {
    std::function<void(std::string_view)> on_data;
    // Guest only: a host has begun a new stream, and nothing of the old one matters any more.
    std::function<void()> on_new_epoch;
  };

  Wire(Side side, Listener listener);

  // Host only: begins on a new transport. The stream goes on from where it was.
  void attach();

  // Takes bytes from the transport. On the host, throws if they break the protocol.
  void feed(std::string_view bytes);

  // Whether the present transport's greeting has been answered.
  bool is_open() const { return phase_ == Phase::open; }
  bool has_room() const { return unacknowledged_.size() < kMaxUnacknowledged; }
  void send(std::string_view data) { unacknowledged_.append(data); }

  // The next bytes for the transport; report with `wrote` how many it took.
  std::string_view output();
  void wrote(std::size_t count) { output_taken_ += count; }

 private:
  enum class FrameType : std::uint8_t { hello = 0xa1, welcome = 0xa2, data = 0xa3 };

  std::size_t skip_stale(std::string_view bytes);
  std::size_t read_frame(std::string_view bytes);
  void on_hello(std::uint64_t peer_received, std::string_view payload);
  void on_welcome(std::uint64_t peer_received, std::string_view payload);
  void on_data(std::uint64_t peer_received, std::string_view payload);
  void acknowledge(std::uint64_t peer_received);
  void restart_output();
  void write_frame(FrameType type, std::string_view payload);

  Side side_;
  Listener listener_;
  std::string epoch_;
  std::string nonce_;
  enum class Phase : std::uint8_t {
    detached,
    seeking_nonce,
    awaiting_welcome,
    open
  } phase_ = Phase::detached;
  bool opened_before_ = false;
  std::size_t stale_bytes_ = 0;

  std::string input_;
  std::uint64_t received_ = 0;
  std::uint64_t received_and_told_ = 0;

  ByteQueue unacknowledged_;
  std::uint64_t acknowledged_ = 0;  // The stream offset of `unacknowledged_`.
  std::uint64_t framed_ = 0;        // The stream offset of the next data frame.
  std::string output_;
  std::size_t output_taken_ = 0;
};

}  // namespace paddock::link
