#include "sys/keyed_mutex.h"

namespace paddock::sys {

Task<KeyedMutex::Guard> KeyedMutex::lock(std::string key, Deadline deadline) {
  for (;;) {
    const auto [entry, acquired] = released_.try_emplace(key);
    if (acquired) {
      co_return Guard(this, [this, held = entry](void*) {
        held->second.notify();
        released_.erase(held);
      });
    }
    co_await entry->second.wait_for("an earlier request for the same thing", deadline);
  }
}

}  // namespace paddock::sys
