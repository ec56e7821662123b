#include "guest/sink.h"

#include <array>

#include "sys/files.h"

namespace paddock::guest {

void Sink::drain(sys::Fd pipe) {
  const auto entry = pipes_.emplace(pipes_.end());
  entry->emplace(poller_, std::move(pipe), EPOLLIN, [this, entry] {
    if (sys::try_read(entry->value().fd(), read_buffer()) == 0) pipes_.erase(entry);
  });
}

std::span<char> read_buffer() {
  static std::array<char, 64 * kKiB> buffer;
  return buffer;
}

}  // namespace paddock::guest
