#pragma once

#include <memory>
#include <string>

#include "model/sandbox.h"
#include "sys/files.h"
#include "sys/stream.h"

namespace paddock::engine {

// The same for a boot and for every restore of what it became.
struct MachineSpec {
  fs::path folder;  // Exists, and belongs to this machine. The engine keeps its sockets there.
  model::Size size;
  fs::path template_disk;
  fs::path scratch_disk;
  bool dies_with_server = false;
};

struct BootFiles {
  fs::path kernel;  // Uncompressed.
  fs::path initramfs;
};

// A captured machine, as two sealed memory files. Every clone maps `memory` copy-on-write.
struct MemoryImage {
  sys::Fd memory;
  sys::Fd devices;
};

// One VMM process. It is killed with this object, unless released.
class Machine {
 public:
  virtual ~Machine() = default;

  // A new transport to the guest's agent.
  virtual Task<sys::Stream> connect_link() = 0;

  // Guest time stands still while paused. Both are safe to repeat.
  virtual Task<> pause() = 0;
  virtual Task<> resume() = 0;

  // Takes the VMM off the host's CPUs at once, for a moment, to make way for more urgent work.
  virtual void set_held(bool held) = 0;

  // Writes a paused machine's device state, and a sparse file of the memory that differs from what it
  // began with: from zeros after a boot, from the image after a restore. Close the link first.
  virtual Task<> capture(const sys::Fd& memory, const sys::Fd& devices) = 0;

  // The end of what the guest has written to its console. Throws if the VMM itself does not answer.
  virtual Task<std::string> console() = 0;

  // Returns when the machine can no longer run, with the reason.
  virtual Task<model::Failure> wait_for_failure() = 0;

  // Returns once the process is gone.
  virtual Task<> kill() = 0;
  // Lets it run on, for a later `Engine::adopt`.
  virtual Task<> release() = 0;
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string name() const = 0;
  // Changes whenever a captured machine might no longer restore: the VMM's build, its devices, the CPU.
  virtual std::string fingerprint() const = 0;

  // Both return a running machine.
  virtual Task<std::unique_ptr<Machine>> boot(MachineSpec spec, BootFiles files) = 0;
  virtual Task<std::unique_ptr<Machine>> restore(MachineSpec spec, const MemoryImage& image) = 0;

  // The machine that an earlier server left in `folder`, or null if its process is gone. It never waits
  // for the VMM, which may be stuck.
  virtual std::unique_ptr<Machine> adopt(const fs::path& folder) = 0;
};

}  // namespace paddock::engine
