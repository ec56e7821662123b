#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "sys/task.h"

namespace paddock::sys {

// Shares out a quantity among tasks, first come first served.
class Semaphore {
 public:
  // Gives the amount back when it is destroyed or reset.
  using Permit = std::shared_ptr<void>;

  explicit Semaphore(std::uint64_t capacity) : capacity_(capacity) {}

  // Null if there is still no room at the deadline.
  Task<Permit> acquire(std::uint64_t amount, Deadline deadline);
  // For what is in use already, even beyond the capacity.
  Permit take(std::uint64_t amount);

  std::uint64_t capacity() const { return capacity_; }
  std::uint64_t used() const { return used_; }
  std::size_t waiting() const { return queue_.size(); }

 private:
  void wake_first();

  std::uint64_t capacity_;
  std::uint64_t used_ = 0;
  std::list<Event> queue_;
};

}  // namespace paddock::sys
