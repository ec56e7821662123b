#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "sys/duplex.h"
#include "sys/fd.h"

namespace paddock::sys {

// A socket, pipe or other pollable descriptor on the loop.
class Stream final : public Duplex {
 public:
  Stream(Loop& loop, Fd fd);
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) noexcept = default;
  ~Stream() override = default;

  int fd() const;

  // Appends at most 128 KiB, and returns how many bytes that was: zero at the end of input.
  Task<std::size_t> read(std::string& buffer, Deadline deadline) override;
  Task<> write(std::string_view data, Deadline deadline) override;
  void end_output() override;

  // These may return early, so try the operation again and expect it to block.
  Task<> readable(Deadline deadline);
  Task<> writable(Deadline deadline);

 private:
  struct State;
  Task<> ready(bool for_writing, Deadline deadline);

  std::shared_ptr<State> state_;
};

}  // namespace paddock::sys
