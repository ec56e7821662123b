#pragma once

#include <atomic>
#include <string>

#include "sys/error.h"

namespace paddock::image {

// How much of one thing an image may have. Threads share it.
class Allowance {
 public:
  Allowance(std::uint64_t most, std::string complaint) : most_(most), complaint_(std::move(complaint)) {}

  void take(std::uint64_t amount) {
    if (amount > most_ || taken_.fetch_add(amount) > most_ - amount)
      throw Error(ErrorKind::too_large, "{}", complaint_);
  }

 private:
  std::uint64_t most_;
  std::string complaint_;
  std::atomic<std::uint64_t> taken_ = 0;
};

}  // namespace paddock::image
