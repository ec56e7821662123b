#include "sys/semaphore.h"

namespace paddock::sys {

Task<Semaphore::Permit> Semaphore::acquire(std::uint64_t amount, Deadline deadline) {
  const auto place = queue_.emplace(queue_.end());
  const std::shared_ptr<void> leave_queue(this, [this, place](void*) {
    queue_.erase(place);
    wake_first();
  });
  while (place != queue_.begin() || used_ + amount > capacity_) {
    const bool in_time = co_await place->wait(deadline);
    if (!in_time) co_return nullptr;
  }
  co_return take(amount);
}

Semaphore::Permit Semaphore::take(std::uint64_t amount) {
  used_ += amount;
  return {this, [this, amount](void*) {
            used_ -= amount;
            wake_first();
          }};
}

void Semaphore::wake_first() {
  if (!queue_.empty()) queue_.front().notify();
}

}  // namespace paddock::sys
