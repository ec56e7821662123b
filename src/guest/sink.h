#pragma once

#include <list>

#include "guest/poller.h"

namespace paddock::guest {

// Reads and discards what background children write after their command has ended. A closed pipe would
// kill them, and an unread one would stop them.
class Sink {
 public:
  explicit Sink(Poller& poller) : poller_(poller) {}
  void drain(sys::Fd pipe);

 private:
  Poller& poller_;
  std::list<std::optional<Watch>> pipes_;
};

// As `sys::try_read` into `read_buffer`, from a pipe or a terminal.
std::optional<std::size_t> read_output_of(const Watch& source);

// Where the agent reads pipes into. The content lasts until the next use.
std::span<char> read_buffer();

}  // namespace paddock::guest
