#include "sys/stream.h"

#include <sys/socket.h>

#include <array>

#include <boost/asio/posix/basic_stream_descriptor.hpp>

#include "sys/files.h"

namespace paddock::sys {

struct Stream::State {
  using Descriptor = boost::asio::posix::basic_stream_descriptor<Loop::executor_type>;
  struct Direction {
    bool watched = false;
    Event ready;
  };

  explicit State(Loop& loop) : descriptor(loop) {}

  Descriptor descriptor;
  Direction reading;
  Direction writing;
  unsigned reads_without_waiting = 0;
};

Stream::Stream(Loop& loop, Fd fd) : state_(std::make_shared<State>(loop)) {
  set_nonblocking(fd.get());
  state_->descriptor.assign(fd.get());
  fd.release();
}

int Stream::fd() const { return state_->descriptor.native_handle(); }

Task<std::size_t> Stream::read(std::string& buffer, Deadline deadline) {
  // A peer that always has more must not keep the loop to itself.
  if (++state_->reads_without_waiting % 4 == 0) co_await yield();
  for (;;) {
    // Shared, so that an idle stream holds no buffer. Nothing suspends between its filling and its use.
    thread_local std::array<char, 128 * kKiB> scratch;
    if (const auto count = try_read(fd(), scratch)) {
      buffer.append(scratch.data(), *count);
      co_return *count;
    }
    state_->reads_without_waiting = 0;
    co_await readable(deadline);
  }
}

Task<> Stream::write(std::string_view data, Deadline deadline) {
  while (!data.empty()) {
    const auto count = try_write(fd(), data);
    if (!count) throw Error(ErrorKind::unavailable, "the peer closed the connection");
    data.remove_prefix(*count);
    if (!data.empty()) co_await writable(deadline);
  }
}

void Stream::end_output() { ::shutdown(fd(), SHUT_WR); }

Task<> Stream::readable(Deadline deadline) { return ready(false, deadline); }
Task<> Stream::writable(Deadline deadline) { return ready(true, deadline); }

Task<> Stream::ready(bool for_writing, Deadline deadline) {
  State::Direction& direction = for_writing ? state_->writing : state_->reading;
  // A watch that outlives its waiter serves the next one.
  if (!std::exchange(direction.watched, true)) {
    state_->descriptor.async_wait(for_writing ? State::Descriptor::wait_write : State::Descriptor::wait_read,
                                  [alive = std::weak_ptr(state_), &direction](boost::system::error_code) {
                                    if (alive.expired()) return;
                                    direction.watched = false;
                                    direction.ready.notify();
                                  });
  }
  return direction.ready.wait_for(for_writing ? "the peer to read" : "the peer to write", deadline);
}

}  // namespace paddock::sys
