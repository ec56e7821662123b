#pragma once

#include <unistd.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace paddock::sys {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) noexcept : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    const Fd old(std::exchange(fd_, other.release()));
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd reader;
  Fd writer;
};

Pipe make_pipe();
void set_nonblocking(int fd);

// Empty if the read would block; zero at the end of input, or when the peer has gone.
std::optional<std::size_t> try_read(int fd, std::span<char> buffer);
// Zero if the write would block; empty when the peer has gone.
std::optional<std::size_t> try_write(int fd, std::string_view data);
// Blocks until everything is written. `name` is for the error message.
void write_all(int fd, std::string_view data, std::string_view name);

}  // namespace paddock::sys
