#include "sys/fd.h"

#include <fcntl.h>
#include <poll.h>

#include <array>

#include "sys/error.h"

namespace paddock::sys {
namespace {

bool peer_has_gone(int cause) {
  return cause == EPIPE || cause == ECONNRESET || cause == ETIMEDOUT || cause == ENOTCONN;
}

}  // namespace

Pipe make_pipe() {
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(int fd) { check(::fcntl(fd, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking"); }

std::optional<std::size_t> try_read(int fd, std::span<char> buffer) {
  const ssize_t count = ::read(fd, buffer.data(), buffer.size());
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  if (count < 0 && peer_has_gone(errno)) return 0;
  return check(count, "read");
}

std::optional<std::size_t> try_write(int fd, std::string_view data) {
  const ssize_t count = ::write(fd, data.data(), data.size());
  if (count < 0 && errno == EAGAIN) return 0;
  if (count < 0 && peer_has_gone(errno)) return std::nullopt;
  return check(count, "write");
}

void write_all(int fd, std::string_view data, std::string_view name) {
  while (!data.empty()) {
    const ssize_t count = ::write(fd, data.data(), data.size());
    if (count < 0 && errno == EAGAIN) {  // Another program may have made a shared stdout non-blocking.
      pollfd writable{.fd = fd, .events = POLLOUT, .revents = 0};
      ::poll(&writable, 1, -1);
      continue;
    }
    data.remove_prefix(check(count, "write to {}", name));
  }
}

}  // namespace paddock::sys
