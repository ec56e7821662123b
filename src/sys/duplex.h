#pragma once

#include <string>
#include <string_view>

#include "sys/task.h"

namespace paddock::sys {

// Bytes in both directions: a socket, TLS on one, or a connection inside a guest. One task may read while
// another writes. A wait that reaches its deadline throws.
class Duplex {
 public:
  virtual ~Duplex() = default;

  // Appends a bounded number of bytes, and returns how many: zero at the end of input.
  virtual Task<std::size_t> read(std::string& buffer, Deadline deadline) = 0;
  virtual Task<> write(std::string_view data, Deadline deadline) = 0;
  // The peer reads to the end of what was written, and may still answer.
  virtual void end_output() = 0;
  // After both directions have ended: returns once destroying this loses nothing that was written.
  virtual Task<> drain(Deadline /*deadline*/) { co_return; }
};

// Copies both ways until both have ended, or one fails. `early` has already been read from `a`.
Task<> splice(Duplex& a, std::string early, Duplex& b);

}  // namespace paddock::sys
