#pragma once

#include <algorithm>

#include "sys/time.h"

namespace paddock::sys {

// A rate, with room for a burst.
class TokenBucket {
 public:
  TokenBucket(double per_second, double burst) : per_second_(per_second), burst_(burst), tokens_(burst) {}

  bool try_take() {
    if (!has_tokens()) return false;
    spend(1);
    return true;
  }

  // For amounts that are known only afterwards. The bucket may go into debt.
  void spend(double amount) { tokens_ -= amount; }

  bool has_tokens() {
    if (tokens_ >= 1 && tokens_ < burst_ - 1 && ++unrefilled_ % 16 != 0) return true;  // Spares the clock.
    const Deadline now = Clock::now();
    tokens_ =
        std::min(burst_, tokens_ + per_second_ * std::chrono::duration<double>(now - refilled_).count());
    refilled_ = now;
    return tokens_ >= 1;
  }

 private:
  double per_second_;
  double burst_;
  double tokens_;
  unsigned unrefilled_ = 0;
  Deadline refilled_ = Clock::now();
};

}  // namespace paddock::sys
