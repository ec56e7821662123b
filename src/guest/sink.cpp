#include "guest/sink.h"

#include <array>

#include "sys/files.h"

namespace paddock::guest {

void Sink::drain(sys::Fd pipe) {
  const auto entry = pipes_.emplace(pipes_.end());
  entry->emplace(poller_, std::move(pipe), EPOLLIN, [this, entry] {
    if (read_output_of(entry->value()) == 0) pipes_.erase(entry);
  });
}

std::optional<std::size_t> read_output_of(const Watch& source) {
  const ssize_t count = ::read(source.fd(), read_buffer().data(), read_buffer().size());
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  return std::max<ssize_t>(count, 0);  // A terminal ends with EIO.
}

std::span<char> read_buffer() {
  static std::array<char, 64 * kKiB> buffer;
  return buffer;
}

}  // namespace paddock::guest
