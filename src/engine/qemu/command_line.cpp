#include "engine/qemu/command_line.h"

#include <x86intrin.h>

#include <thread>

namespace paddock::engine::qemu {
namespace {

// An emulated guest reads the host's TSC. Left to calibrate it, a guest on a busy host often hangs.
std::uint64_t host_tsc_khz() {
  // Of several readings, the tightest is the one that nothing interrupted.
  const auto sample = [] {
    std::pair<std::uint64_t, Deadline> best;
    std::uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 16; ++i) {
      const std::uint64_t before = __rdtsc();
      const Deadline time = Clock::now();
      const std::uint64_t span = __rdtsc() - before;
      if (span < tightest) best = {before + span / 2, time};
      tightest = std::min(tightest, span);
    }
    return best;
  };
  const auto [first_count, first_time] = sample();
  std::this_thread::sleep_for(50ms);
  const auto [last_count, last_time] = sample();
  return (last_count - first_count) * 1'000'000 / ((last_time - first_time) / 1ns);
}

}  // namespace

std::vector<std::string> command_line(const Layout& layout, const model::Size& size) {
  std::vector<std::string> argv{layout.program, "-nodefaults", "-no-user-config"};
  const auto option = [&argv](const char* name, std::string value) {
    argv.emplace_back(name);
    argv.push_back(std::move(value));
  };
  option("-display", "none");
  option("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  // A guest that resets or powers off stays paused, so that its console can still be read.
  option("-action", "reboot=shutdown,shutdown=pause");

  option("-machine", "microvm,acpi=on,pit=off,pic=off,rtc=off,memory-backend=ram");
  option("-accel", "tcg,thread=multi,tb-size=256");
  // Without the flags for fast string moves, libc and the kernel avoid them: emulated, they go byte by byte.
  option("-cpu", "max,-la57,-erms,-fsrm,+arat");
  option("-smp", std::to_string(size.cpus));
  option("-m", std::to_string(size.memory_mib));
  option("-object", fmt::format("memory-backend-file,id=ram,size={}M,mem-path={},share={}", size.memory_mib,
                                layout.memory.native(), layout.boot ? "on" : "off"));

  option("-chardev", fmt::format("socket,id=monitor,fd={},server=on,wait=off", layout.monitor_listener));
  option("-mon", "chardev=monitor,mode=control");
  option("-chardev", fmt::format("ringbuf,id={},size=16k", kConsoleDevice));
  option("-serial", fmt::format("chardev:{}", kConsoleDevice));

  option("-global", "virtio-mmio.force-legacy=false");
  option("-chardev", fmt::format("socket,id=link,fd={},server=on,wait=off", layout.link_listener));
  option("-device", "virtio-serial-device,max_ports=2");
  option("-device", "virtserialport,chardev=link,nr=1");
  const auto disk = [&](const char* id, const fs::path& file, const char* settings) {
    // Left to itself, QEMU would evict the file from the host's page cache at every restore.
    option("-drive",
           fmt::format("if=none,id={},format=raw,{},file.locking=off,file.drop-cache=off,file.filename={}",
                       id, settings, file.native()));
    option("-device", fmt::format("virtio-blk-device,drive={},write-zeroes=off", id));
  };
  disk("template", layout.template_disk, "read-only=on");
  // When the host cannot take a write the VM stops, rather than let the guest carry on without it.
  disk("scratch", layout.scratch_disk, "cache=writeback,discard=unmap,werror=stop,rerror=stop");
  option("-netdev", fmt::format("tap,id=net,fd={}", layout.tap));
  option("-device", "virtio-net-device,netdev=net,mac=02:00:00:00:00:02");

  if (layout.boot) {
    option("-kernel", layout.boot->kernel);
    option("-initrd", layout.boot->initramfs);
    option("-append", fmt::format("{} tsc_early_khz={}", kKernelArguments, host_tsc_khz()));
  } else {
    option("-option-rom", "pvh.bin");  // `-kernel` added it at boot, and the devices must match.
    option("-incoming", "defer");
  }
  return argv;
}

}  // namespace paddock::engine::qemu
