#pragma once

#include "blob/chunks.h"
#include "node/host.h"
#include "node/pins.h"
#include "sys/keyed_mutex.h"
#include "sys/semaphore.h"

namespace paddock::node {

// Where a node keeps what outlasts a VM, and the threads that move it.
struct Storage {
  // A guest is stopped only when it has a turn, and then waits for no thread.
  struct CaptureThreads {
    static constexpr std::size_t kCount = 4;

    sys::Semaphore turns{kCount};
    sys::Workers workers{kCount};
  };

  // Blocks, to read the key and to clear what a crash has left.
  explicit Storage(Host& owner);

  std::shared_ptr<blob::Holds::Hold> new_hold() {
    return std::make_shared<blob::Holds::Hold>(repository.holds);
  }

  // For what holds large files. Freeing those takes a while, so it is left to a thread.
  template <class Thing, class... Arguments>
  std::shared_ptr<Thing> make_bulky(Arguments&&... arguments) {
    auto thing = std::make_shared<Thing>(std::forward<Arguments>(arguments)...);
    Thing* const pointer = thing.get();
    return {pointer, [this, owner = std::move(thing)](Thing*) mutable { bulk.let_go(std::move(owner)); }};
  }

  Host& host;
  blob::Repository repository;
  Pins pins;
  sys::KeyedMutex assemblies;  // Of releases' pins.
  bool disks_share_blocks;
  // Each kind of work has its own, so that none can keep another waiting for long.
  CaptureThreads saving;
  CaptureThreads forking;
  sys::Workers transferring{2};
  // For all other work that may take seconds, which must not hold up the start of a VM.
  sys::Workers bulk{8};
};

}  // namespace paddock::node
