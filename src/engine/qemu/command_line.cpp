#include "engine/qemu/command_line.h"

#include <x86intrin.h>

#include <thread>

#include "engine/vmm.h"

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

std::string kernel_arguments(Accelerator accelerator) {
  std::string arguments = fmt::format("{} reboot=t", kCommonKernelArguments);
  if (accelerator == Accelerator::kvm) return arguments;
  return arguments +
         " tsc=reliable no_timer_check"
         // Translated code is found by address, so with fixed addresses each program is translated once.
         " norandmaps"
         // An emulated CPU does not speculate.
         " mitigations=off"
         // Accounting, and hardening against the guest's own users, who have sudo. Emulated, each one shows.
         " audit=0 psi=0 init_on_alloc=0 randomize_kstack_offset=off";
}

std::vector<std::string> command_line(const Layout& layout, const model::Size& size, Accelerator accelerator,
                                      const RateLimits& limits) {
  const bool emulated = accelerator == Accelerator::emulation;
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
  // With a thread each, one CPU can keep a translation of code that another has just rewritten. Linux
  // rewrites its own code at every boot and now and then after, and would panic.
  option("-accel", emulated ? "tcg,thread=single,tb-size=256" : "kvm");
  // Without the flags for fast string moves, libc and the kernel avoid them: emulated, they go byte by byte.
  // Nested virtualisation is a large piece of code that no sandbox needs.
  option("-cpu", emulated ? "max,-svm,-la57,-erms,-fsrm,+arat" : "host,-vmx,-svm");
  option("-smp", std::to_string(size.cpus));
  option("-m", std::to_string(size.memory_mib));
  option("-object", fmt::format("{},id=ram,size={}M,share=off",
                                layout.memory ? "memory-backend-file,mem-path=" + layout.memory->native()
                                              : "memory-backend-ram",
                                size.memory_mib));
  // The stream of a capture, which holds only the devices, has neither of these.
  option("-global", "migration.send-configuration=off");
  option("-machine", "suppress-vmdesc=on");

  option("-chardev", fmt::format("socket,id=monitor,fd={},server=on,wait=off", layout.monitor_listener));
  option("-mon", "chardev=monitor,mode=control");
  option("-chardev", fmt::format("ringbuf,id={},size=16k", kConsoleDevice));
  option("-serial", fmt::format("chardev:{}", kConsoleDevice));

  option("-global", "virtio-mmio.force-legacy=false");
  option("-chardev", fmt::format("socket,id=link,fd={},server=on,wait=off", layout.link_listener));
  option("-device", "virtio-serial-device,max_ports=2");
  option("-device", "virtserialport,chardev=link,nr=1");
  const auto throttle = [](const char* name, double per_second) {
    const auto rate = static_cast<std::uint64_t>(per_second);
    return fmt::format("throttling.{0}={1},throttling.{0}-max={2}", name, rate,
                       rate * RateLimits::kBurstSeconds);
  };
  const auto disk = [&](const char* id, const fs::path& file, const std::string& settings) {
    // Left to itself, QEMU would evict the file from the host's page cache at every restore.
    option(
        "-drive",
        fmt::format("if=none,id={},format=raw,{},{},{},file.locking=off,file.drop-cache=off,file.filename={}",
                    id, settings, throttle("bps-total", limits.disk_mib_per_second * kMiB),
                    throttle("iops-total", limits.disk_operations_per_second), file.native()));
    // The jail only pretends to carry out the system call behind these two.
    option("-device", fmt::format("virtio-blk-device,drive={},discard=off,write-zeroes=off", id));
  };
  disk("template", layout.template_disk, "read-only=on");
  // When the host cannot take a write the VM stops, rather than let the guest carry on without it.
  disk("scratch", layout.scratch_disk,
       fmt::format("cache=writeback,werror=stop,rerror=stop,node-name={}", kScratchNode));
  option("-netdev", fmt::format("tap,id=net,fd={}", layout.tap));
  option("-device", fmt::format("virtio-net-device,netdev=net,mac={}", model::kGuestMac));

  option("-device", "virtio-balloon-device,free-page-reporting=on");

  if (layout.boot) {
    option("-kernel", layout.boot->kernel);
    option("-initrd", layout.boot->initramfs);
    option("-append", kernel_arguments(accelerator) +
                          (emulated ? fmt::format(" tsc_early_khz={}", host_tsc_khz()) : ""));
  } else {
    option("-incoming", "defer");
    argv.emplace_back("-S");
  }
  return argv;
}

}  // namespace paddock::engine::qemu
