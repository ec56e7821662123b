#pragma once

#include <memory>
#include <string>

#include "model/sandbox.h"
#include "sys/files.h"
#include "sys/process.h"
#include "sys/stream.h"

namespace paddock::engine {

constexpr const char* kFirecracker = "firecracker";
constexpr const char* kQemuKvm = "qemu-kvm";
constexpr const char* kQemuEmulated = "qemu-emulated";

// For each sandbox. It may spend `kBurstSeconds` worth at once.
struct RateLimits {
  static constexpr int kBurstSeconds = 10;

  double disk_mib_per_second = 250;
  double disk_operations_per_second = 10'000;
  double network_mib_per_second = 125;
};
BOOST_DESCRIBE_STRUCT(RateLimits, (),
                      (disk_mib_per_second, disk_operations_per_second, network_mib_per_second))

// The same for a boot and for every restore of what it became.
struct MachineSpec {
  fs::path folder;  // Exists, and belongs to this machine. The engine keeps its sockets there.
  model::Size size;
  fs::path template_disk;
  fs::path scratch_disk;
  bool dies_with_server = false;
  std::optional<fs::path> cgroup;  // To be made, with limits that fit the size.
  // Called in a restore as soon as the VMM runs, for work that can go on while it loads.
  std::function<void(const sys::Process&)> on_launch;
};

struct BootFiles {
  fs::path kernel;  // Uncompressed.
  fs::path initramfs;
};

// A captured machine. Every clone maps `memory` copy-on-write.
struct MemoryImage {
  sys::Fd memory;   // A sealed memory file, or `memory_file` opened.
  sys::Fd devices;  // A sealed memory file.
  // Only for an engine that `maps_read_only_files`. The host can then reclaim the pages that no clone needs.
  std::optional<fs::path> memory_file;
};

// One VMM process. It is killed with this object, unless released.
class Machine {
 public:
  virtual ~Machine() = default;

  // The tap is in its network namespace.
  virtual const sys::Process& process() const = 0;

  // A new transport to the guest's agent.
  virtual Task<sys::Stream> connect_link() = 0;

  // Both are safe to repeat. The guest's clocks are wrong after a pause.
  virtual Task<> pause() = 0;
  virtual Task<> resume() = 0;

  // Takes the VMM off the host's CPUs at once, for a moment, to make way for more urgent work.
  virtual void set_held(bool held) = 0;

  // Writes a paused machine's device state, and a sparse file with at least the memory that has changed since
  // it started or was last captured. Close the link first. Its disks stay as they are until `resume`.
  virtual Task<> capture(const sys::Fd& memory, const sys::Fd& devices) = 0;

  // The end of what the guest has written to its console. Throws if the VMM itself does not answer.
  virtual Task<std::string> console() = 0;

  // Returns when the machine can no longer run, with the reason.
  virtual Task<model::Failure> wait_for_failure() = 0;

  // Returns once the process is gone.
  virtual Task<> kill() = 0;
  // Lets it run on, for a later `adopt_machine`.
  virtual Task<> release() = 0;
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string name() const = 0;
  // Changes whenever a captured machine might no longer restore: the VMM's build, its devices, the CPU.
  virtual std::string fingerprint() const = 0;

  virtual bool maps_read_only_files() const = 0;

  // Both return a running machine.
  virtual Task<std::unique_ptr<Machine>> boot(MachineSpec spec, BootFiles files) = 0;
  virtual Task<std::unique_ptr<Machine>> restore(MachineSpec spec, const MemoryImage& image) = 0;
};

}  // namespace paddock::engine
