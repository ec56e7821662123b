#pragma once

#include <cstdint>
#include <deque>
#include <string_view>

#include "model/process.h"

namespace paddock::guest {

// What a process has written, as numbered chunks, kept so that a reader can come back for it.
class OutputLog {
 public:
  void append(model::OutputStream stream, std::string_view data);
  // From here on the chunk never changes. `seq` is from `first_seq()` up to, but not, `end_seq()`.
  const model::OutputChunk& read(std::uint64_t seq);
  // Drops the oldest chunks until `cost()` is within `limit`, but none from `keep_from` on.
  void trim(std::size_t limit, std::uint64_t keep_from);

  std::uint64_t first_seq() const { return end_seq_ - chunks_.size(); }
  std::uint64_t end_seq() const { return end_seq_; }
  // The memory held, near enough.
  std::size_t cost() const { return cost_; }

 private:
  std::deque<model::OutputChunk> chunks_;
  std::uint64_t end_seq_ = 1;
  std::uint64_t last_read_seq_ = 0;
  std::size_t cost_ = 0;
};

}  // namespace paddock::guest
