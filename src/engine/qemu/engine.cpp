#include "engine/qemu/engine.h"

#include <fmt/format.h>

#include "engine/vmm.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::engine::qemu {
namespace {

// The descriptors that QEMU starts with.
enum : std::uint8_t { kMonitorFd = jail::kFirstFd, kLinkFd, kMemoryFd, kDevicesFd, kTapFd };

// Beyond the jail's common set. Without `socket` and `connect`, it can only accept on what it was given.
std::vector<jail::Syscall> qemu_syscalls() {
  std::vector<jail::Syscall> calls = jail::allow(
      "accept4 fdatasync fsync getpeername getsockname getsockopt membarrier prctl recvmsg seccomp sendmsg "
      "setsockopt shutdown signalfd4");
  // QEMU gives freed guest memory back only after punching a hole in the snapshot, which the seal forbids.
  calls.push_back({.name = "fallocate", .pretend = true});
  // Its sockets listen already. It would cut their queues to one, and then a stuck QEMU would refuse us.
  calls.push_back({.name = "listen", .pretend = true});
  return calls;
}

fs::path locate_program() {
  const auto program = sys::find_program(kProgram);
  if (program) return fs::canonical(*program);
  throw Error(ErrorKind::failed_precondition, "{} is not installed (install the package qemu-system-x86)",
              kProgram);
}

Layout jailed_layout(const fs::path& program, std::size_t disks) {
  std::vector<fs::path> template_disks(disks);
  for (std::size_t i = 0; i < disks; ++i) template_disks[i] = "/" + template_in_jail(i);
  return {.program = program,
          .template_disks = std::move(template_disks),
          .scratch_disk = fs::path("/") / kScratchInJail,
          .memory = fmt::format("/proc/self/fd/{}", int{kMemoryFd}),
          .boot = std::nullopt,
          .monitor_listener = kMonitorFd,
          .link_listener = kLinkFd,
          .tap = kTapFd};
}

}  // namespace

QemuEngine::QemuEngine(Loop& loop, sys::Workers& workers, Accelerator accelerator, RateLimits limits)
    : loop_(loop),
      workers_(workers),
      accelerator_(accelerator),
      limits_(limits),
      program_(locate_program()),
      fingerprint_(
          fmt::format("{} {} {} {}", describe_build(program_),
                      accelerator == Accelerator::kvm ? describe_kvm() : "", kernel_arguments(accelerator),
                      fmt::join(command_line(jailed_layout(program_, 1), {}, accelerator, limits), " "))) {}

model::Fit QemuEngine::fit() const {
  const std::string banner = sys::run_program({program_, "--version"});
  const std::string version = without_patch_level(banner.substr(banner.find_first_of("0123456789")));
  return {name(), fmt::format("QEMU {}, devices {}", version, kDevicesVersion),
          describe_cpu(accelerator_ == Accelerator::kvm)};
}

QemuMachine::Parts QemuEngine::launch(const MachineSpec& spec, const sys::Fd& memory,
                                      const std::optional<BootFiles>& files, const sys::Fd& devices) const {
  using jail::Access;
  Layout layout = jailed_layout(program_, spec.template_disks.size());
  jail::Spec jail = jail_for(spec, files, qemu_syscalls());
  jail.tap = jail::Tap::as_next_descriptor;
  jail.run_folder_size = kMaxDeviceState;
  if (accelerator_ == Accelerator::kvm) allow_kvm(jail);
  for (const jail::Mount& library : jail::system_libraries()) jail.mounts.push_back(library);
  jail.mounts.push_back({program_, program_, Access::execute});
  for (const char* name : {"qemu", "seabios"}) {
    const fs::path firmware = program_.parent_path().parent_path() / "share" / name;
    if (fs::exists(firmware)) jail.mounts.push_back({firmware, firmware, Access::read});
  }
  if (files) layout.boot = {.kernel = kKernelInJail, .initramfs = kInitramfsInJail};
  if (!memory) layout.memory.reset();
  jail.argv = command_line(layout, spec.size, accelerator_, limits_);

  const sys::Fd monitor = sys::listen_unix(spec.folder / kMonitorSocket);
  const sys::Fd link = sys::listen_unix(spec.folder / kLinkSocket);
  // The pipe's size bounds what QEMU can make us keep. Once it is full, further output is dropped.
  sys::Pipe output = sys::make_pipe();
  sys::set_nonblocking(output.reader.get());
  sys::set_nonblocking(output.writer.get());
  return {.folder = spec.folder,
          .process = jail::launch(jail, output.writer.get(),
                                  {monitor.get(), link.get(), memory.get(), devices.get()}),
          .output = std::move(output.reader)};
}

Task<std::unique_ptr<Machine>> QemuEngine::boot(MachineSpec spec, BootFiles files) {
  QemuMachine::Parts parts = co_await workers_.run([&] { return launch(spec, sys::Fd(), files, sys::Fd()); });
  co_return std::make_unique<QemuMachine>(loop_, workers_, std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuEngine::restore(MachineSpec spec, const MemoryImage& image,
                                                   const sys::Fd& devices) {
  const sys::Fd own_view = sys::open_file(sys::path_of(devices), O_RDONLY);
  QemuMachine::Parts parts =
      co_await workers_.run([&] { return launch(spec, image.memory, std::nullopt, own_view); });
  if (spec.on_launch) spec.on_launch(parts.process);
  auto machine = std::make_unique<QemuMachine>(loop_, workers_, std::move(parts));
  co_await sys::on_failure(machine->load(kDevicesFd, spec), machine->kill());
  co_return machine;
}

}  // namespace paddock::engine::qemu
