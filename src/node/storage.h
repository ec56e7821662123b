#pragma once

#include "blob/chunks.h"
#include "node/host.h"
#include "node/pins.h"
#include "sys/semaphore.h"

namespace paddock::node {

// Where a node keeps what outlasts a VM, and the threads that move it.
struct Storage {
  static constexpr std::size_t kCapturesAtOnce = 4;

  // Blocks, to read the key and to clear what a crash has left.
  explicit Storage(Host& owner);

  std::shared_ptr<blob::Holds::Hold> new_hold() {
    return std::make_shared<blob::Holds::Hold>(repository.holds);
  }

  Host& host;
  blob::Repository repository;
  Pins pins;
  bool disks_share_blocks;
  // A guest is stopped only when it has a turn, and then waits for no thread.
  sys::Semaphore capture_turns{kCapturesAtOnce};
  sys::Workers capturing{kCapturesAtOnce};
  // For all other work that may take seconds, which must not hold up the start of a VM.
  sys::Workers bulk{8};
};

}  // namespace paddock::node
