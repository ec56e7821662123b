#include "engine/vmm.h"

#include <cpuid.h>
#include <linux/kvm.h>
#include <sys/stat.h>

namespace paddock::engine {
namespace {

constexpr std::uint64_t kCpuPeriodUs = 100'000;

std::map<std::string, std::string> cgroup_limits_for(const model::Size& size) {
  return {
      // Its vCPUs, and half a core for its devices. When cores are short, every sandbox gets an equal share.
      {"cpu.max", fmt::format("{} {}", size.cpus * kCpuPeriodUs + kCpuPeriodUs / 2, kCpuPeriodUs)},
      // Each page may be charged three times: the guest's copy, the snapshot's original, and a capture.
      {"memory.max", std::to_string((3 * size.memory_mib + 512) * kMiB)},
      {"pids.max", "256"},
  };
}

std::string first_cpu_field(std::string_view name) {
  std::string text(8 * kKiB, '\0');  // All of it would be long on a large host.
  sys::try_read(sys::open_file("/proc/cpuinfo", O_RDONLY).get(), text);
  const std::size_t start = std::min(text.find(fmt::format("\n{}\t", name)), text.size());
  return text.substr(start, text.find('\n', start + 1) - start);
}

}  // namespace

jail::Spec jail_for(const MachineSpec& spec, const std::optional<BootFiles>& files,
                    std::vector<jail::Syscall> syscalls) {
  using jail::Access;
  jail::Spec jail{.mounts = {{spec.template_disk, kTemplateInJail, Access::read},
                             {spec.scratch_disk, kScratchInJail, Access::write}},
                  .syscalls = std::move(syscalls),
                  .max_file_size = std::max(spec.size.disk_mib, spec.size.memory_mib) * kMiB,
                  .pid_file = spec.folder / kPidFile,
                  .dies_with_caller = spec.dies_with_server,
                  .cgroup = spec.cgroup,
                  .cgroup_limits = cgroup_limits_for(spec.size)};
  // Tap devices and non-blocking mode. The ioctls of sockets would describe the host's interfaces.
  jail.syscalls.push_back(jail::allow_ioctls('T'));
  if (files) {
    jail.mounts.push_back({files->kernel, kKernelInJail, Access::read});
    jail.mounts.push_back({files->initramfs, kInitramfsInJail, Access::read});
  }
  return jail;
}

void allow_kvm(jail::Spec& jail) {
  jail.mounts.push_back({"/dev/kvm", "/dev/kvm", jail::Access::device});
  jail.syscalls.push_back(jail::allow_ioctls(KVMIO));
}

std::string describe_build(const fs::path& program) {
  struct stat status{};
  sys::check(::stat(program.c_str(), &status), "examine {}", program.native());
  return fmt::format("{} {} {}", status.st_size, status.st_mtime, first_cpu_field("model name"));
}

std::string describe_kvm() {
  return sys::read_file("/proc/version") + first_cpu_field("microcode") + first_cpu_field("flags");
}

void require_kvm() {
  const auto has_feature = [](unsigned leaf, unsigned bit) {
    std::array<unsigned, 4> registers{};
    auto& [a, b, c, d] = registers;
    return __get_cpuid(leaf, &a, &b, &c, &d) != 0 && ((c >> bit) & 1) != 0;
  };
  // Some hosts offer a /dev/kvm in software, on which an ordinary kernel does not run.
  if (!has_feature(1, 5) && !has_feature(0x8000'0001, 2)) {
    throw Error(ErrorKind::failed_precondition, "the CPU has no virtualisation (neither vmx nor svm)");
  }
  const sys::Fd kvm(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (kvm) return;
  throw Error(
      ErrorKind::failed_precondition, "{}",
      errno == EACCES
          ? "/dev/kvm is closed to this user (add the user to the group kvm, and log in again)"
          : "/dev/kvm is missing (turn on virtualisation in the firmware, and load kvm_intel or kvm_amd)");
}

}  // namespace paddock::engine
