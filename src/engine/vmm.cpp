#include "engine/vmm.h"

#include <cpuid.h>
#include <linux/kvm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/text.h"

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

// EAX to EDX. All zeros if the CPU has no such leaf.
std::array<unsigned, 4> cpu_leaf(unsigned leaf) {
  std::array<unsigned, 4> registers{};
  auto& [a, b, c, d] = registers;
  __get_cpuid_count(leaf, 0, &a, &b, &c, &d);
  return registers;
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
  jail::Spec jail{.mounts = {{spec.scratch_disk, kScratchInJail, Access::write}},
                  .syscalls = std::move(syscalls),
                  .max_file_size = std::max(spec.size.disk_mib, spec.size.memory_mib) * kMiB,
                  .pid_file = spec.folder / kPidFile,
                  .dies_with_caller = spec.dies_with_server,
                  .cgroup = spec.cgroup,
                  .cgroup_limits = cgroup_limits_for(spec.size)};
  for (std::size_t i = 0; i < spec.template_disks.size(); ++i)
    jail.mounts.push_back({spec.template_disks[i], template_in_jail(i), Access::read});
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

std::string describe_cpu(bool with_kvm) {
  const std::string field = first_cpu_field("model name");
  std::string description(sys::trim(std::string_view(field).substr(field.find(':') + 1)));
  if (!with_kvm) return description;
  // From the CPU, as the kernel's list grows with its releases. Leaf 7's EDX changes with every microcode.
  const auto basic = cpu_leaf(1);
  const auto extended = cpu_leaf(7);
  return fmt::format("{} ({:x} {:x} {:x} {:x})", description, basic[2], basic[3], extended[1], extended[2]);
}

std::string without_patch_level(std::string_view version) {
  return std::string(version.substr(0, version.find('.', version.find('.') + 1)));
}

sys::Fd open_vmm_file(const sys::Fd& path_only) {
  struct stat status{};
  if (::fstat(path_only.get(), &status) != 0 || !S_ISREG(status.st_mode))
    throw Error(ErrorKind::protocol, "the VMM has something else in place of a file");
  return sys::open_file(sys::path_of(path_only), O_RDONLY | O_NONBLOCK);
}

std::string take_device_state(const sys::Fd& root) {
  sys::Fd file = open_vmm_file(sys::open_file(sys::path_of(root) / kDevicesInJail, O_PATH | O_NOFOLLOW));
  const std::uint64_t size = sys::size_of(file);
  if (size > kMaxDeviceState) throw Error(ErrorKind::protocol, "the VMM's device state is too large");
  std::string state(size, '\0');
  sys::reader_of(std::move(file))(0, state);
  ::unlinkat(root.get(), kDevicesInJail, 0);
  return state;
}

void require_kvm() {
  const auto has_feature = [](unsigned leaf, unsigned bit) { return ((cpu_leaf(leaf)[2] >> bit) & 1) != 0; };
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
