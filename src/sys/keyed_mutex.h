#pragma once

#include <map>
#include <memory>
#include <string>

#include "sys/task.h"

namespace paddock::sys {

// Lets one task at a time work on a key.
class KeyedMutex {
 public:
  // Holds the key until it is destroyed or reset.
  using Guard = std::shared_ptr<void>;

  // Throws if the key is still taken at the deadline.
  Task<Guard> lock(std::string key, Deadline deadline);
  std::size_t size() const { return released_.size(); }

 private:
  std::map<std::string, Event> released_;
};

}  // namespace paddock::sys
