#pragma once

#include <memory>
#include <string>

#include "model/sandbox.h"
#include "sys/extents.h"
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
  std::vector<fs::path> template_disks;  // The lowest first. The guest finds them in order, before the next.
  fs::path scratch_disk;
  bool dies_with_server = false;
  std::optional<fs::path> cgroup;  // To be made, with limits that fit the size.
  // Called in a restore as soon as the VMM runs, for work that can go on while it loads.
  std::function<void(const sys::Process&)> on_launch;
  // For a restore, on an engine that `takes_patches`: writes over the image's memory, before the guest runs.
  std::function<Task<>(const sys::Writer&)> patch;
  bool stays_paused = false;  // After a restore.
};

struct BootFiles {
  fs::path kernel;  // Uncompressed.
  fs::path initramfs;
};

// A guest's whole memory, which every clone maps copy-on-write.
struct MemoryImage {
  sys::Fd memory;  // A sealed memory file, or `memory_file` opened. Under a patch, none will do for zeros.
  // Only for an engine that `maps_read_only_files`. The host can then reclaim the pages that no clone needs.
  std::optional<fs::path> memory_file;
  sys::Extents extents;  // Of a booted template's. The rest is zeros.
};

// A paused machine, as its VMM describes it.
struct Capture {
  std::string devices;
  sys::Extents changed;  // At least the memory that differs from the image that it began with, or from zeros.
  sys::Reader memory;    // Until it resumes: reads that, and the rest of an image that is a sealed file.
};

// One VMM process. It is killed with this object, unless released.
class Machine {
 public:
  virtual ~Machine() = default;

  // The tap is in its network namespace.
  virtual const sys::Process& process() const = 0;

  // A new transport to the guest's agent.
  virtual Task<sys::Stream> connect_link() = 0;

  // After the transport has been closed, and before a pause: returns once the VMM has noticed.
  virtual Task<> wait_for_hang_up() = 0;

  // Both are safe to repeat. The guest's clocks are wrong after a pause.
  virtual Task<> pause() = 0;
  virtual Task<> resume() = 0;

  // Takes the VMM off the host's CPUs at once, for a moment, to make way for more urgent work.
  virtual void set_held(bool held) = 0;

  // For a machine that was paused with its link closed. Its disks stay as they are until `resume`.
  virtual Task<Capture> capture(model::Size size) = 0;
  // Returns whether this engine can tell where the guest writes. If so it counts from now on, under `name`,
  // and of its earlier marks forgets all but `keep`.
  virtual Task<bool> mark_disk(std::string name, std::string keep) = 0;
  // Empty if it cannot tell.
  virtual Task<std::optional<sys::Extents>> disk_writes_since(std::string mark, model::Size size) = 0;

  // The end of what the guest has written to its console. Throws if the VMM itself does not answer.
  virtual Task<std::string> console() = 0;
  // As far as that has been read, which after a failure is to its end.
  virtual std::string known_console() const = 0;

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

  // What a user's snapshot needs: far less than the fingerprint, as it cannot simply be made again. It
  // blocks.
  virtual model::Fit fit() const = 0;
  virtual bool maps_read_only_files() const = 0;
  virtual bool takes_patches() const = 0;

  // Both return a running machine, unless it `stays_paused`. `devices` is a sealed memory file.
  virtual Task<std::unique_ptr<Machine>> boot(MachineSpec spec, BootFiles files) = 0;
  virtual Task<std::unique_ptr<Machine>> restore(MachineSpec spec, const MemoryImage& image,
                                                 const sys::Fd& devices) = 0;
};

}  // namespace paddock::engine
