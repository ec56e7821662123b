#pragma once

#include "store/store.h"

namespace paddock::control {

struct Commons;

class Volumes {
 public:
  explicit Volumes(Commons& commons) : commons_(commons) {}

  Task<> start() { co_return; }
  Task<> stop() { co_return; }

  // Checks a new sandbox's mounts, and makes `changes` depend on their volumes.
  Task<> resolve(model::Sandbox& /*sandbox*/, store::Changes& /*changes*/) { co_return; }

 private:
  Commons& commons_;
};

// The sum of the sizes of a tenant's volumes.
inline Task<std::uint64_t> volume_bytes_of(store::Store& /*store*/, const std::string& /*tenant*/) {
  co_return 0;
}

}  // namespace paddock::control
