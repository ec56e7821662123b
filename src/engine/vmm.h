#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "jail/jail.h"

// What the engines have in common.
namespace paddock::engine {

constexpr const char* kPidFile = "vmm.pid";

// Relative to the jail's root, which is the VMM's working directory.
inline std::string template_in_jail(std::size_t index) { return fmt::format("vm/template{}", index); }
constexpr const char* kScratchInJail = "vm/scratch";
constexpr const char* kKernelInJail = "vm/kernel";
constexpr const char* kInitramfsInJail = "vm/initramfs";

constexpr const char* kDevicesInJail = "run/devices";
constexpr std::uint64_t kMaxDeviceState = 16 * kMiB;

// A VM may stand still for hours while its clock goes on, so nothing may take that for a fault.
constexpr std::string_view kCommonKernelArguments =
    "console=ttyS0 quiet panic=-1 nowatchdog rcupdate.rcu_cpu_stall_suppress=1 cryptomgr.notests";

// The machine's files, pid file and limits. The engine adds its program and its network device.
jail::Spec jail_for(const MachineSpec& spec, const std::optional<BootFiles>& files,
                    std::vector<jail::Syscall> syscalls);
void allow_kvm(jail::Spec& jail);

// Changes with the program and with the host's CPU, whose features and clock rate a guest has learnt.
std::string describe_build(const fs::path& program);

// Changes with the kernel and the microcode, which decide what CPU a guest on KVM sees.
std::string describe_kvm();

// The CPU's name, and with KVM its features, which the guest then sees.
std::string describe_cpu(bool with_kvm);
// "7.2" of "7.2.22".
std::string without_patch_level(std::string_view version);

// Opens a file that a VMM has made, or holds open, and that may therefore be anything.
sys::Fd open_vmm_file(const sys::Fd& path_only);
// Reads and removes `kDevicesInJail`. `root` is the jail's.
std::string take_device_state(const sys::Fd& root);

// Throws with the reason unless this user can use a KVM that has hardware behind it.
void require_kvm();

}  // namespace paddock::engine
