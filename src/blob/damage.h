#pragma once

#include <mutex>
#include <set>

#include "sys/files.h"

namespace paddock::blob {

// The keys that failed their last check. It outlasts the server, or a sandbox that is well could later be
// suspended onto one of them. It blocks, and any thread may use it.
class DamageList {
 public:
  explicit DamageList(fs::path file);

  bool contains(const std::string& key) const;
  void set(const std::string& key, bool is_damaged);

 private:
  fs::path file_;
  mutable std::mutex mutex_;
  std::set<std::string> keys_;
};

}  // namespace paddock::blob
