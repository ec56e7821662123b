#include "engine/qemu/engine.h"

#include <sys/stat.h>

#include <fmt/format.h>

#include "jail/jail.h"
#include "sys/socket.h"

namespace paddock::engine::qemu {
namespace {

constexpr const char* kPidFile = "vmm.pid";

// The descriptors that QEMU starts with.
enum : std::uint8_t { kMonitorFd = jail::kFirstFd, kLinkFd, kMemoryFd, kDevicesFd, kTapFd };

// Beyond the jail's common set. Without `socket` and `connect`, it can only accept on what it was given.
std::vector<jail::Syscall> qemu_syscalls() {
  std::vector<jail::Syscall> calls = jail::allow(
      "accept4 fdatasync fsync getpeername getsockname getsockopt membarrier prctl recvmsg seccomp sendmsg "
      "setsockopt shutdown signalfd4");
  // Not those of sockets, which would describe the host's interfaces.
  calls.push_back(jail::allow_ioctls('T'));
  // Only to punch holes: other modes can take disk space past the limit on file size.
  calls.push_back(
      {.name = "fallocate", .argument = 1, .mask = FALLOC_FL_PUNCH_HOLE, .value = FALLOC_FL_PUNCH_HOLE});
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

Layout jailed_layout(const fs::path& program) {
  return {.program = program,
          .template_disk = "/vm/template",
          .scratch_disk = "/vm/scratch",
          .memory = fmt::format("/proc/self/fd/{}", int{kMemoryFd}),
          .boot = std::nullopt,
          .monitor_listener = kMonitorFd,
          .link_listener = kLinkFd,
          .tap = kTapFd};
}

// The guest has learnt the rate of this CPU's clock, so a captured machine belongs to the model.
std::string describe_build(const fs::path& program) {
  struct stat status{};
  sys::check(::stat(program.c_str(), &status), "examine {}", program.native());
  std::string cpu(4 * kKiB, '\0');
  sys::try_read(sys::open_file("/proc/cpuinfo", O_RDONLY).get(), cpu);
  return fmt::format("{} {} {} {} {}", status.st_size, status.st_mtime, cpu.substr(0, cpu.find("stepping")),
                     kKernelArguments, fmt::join(command_line(jailed_layout(program), {}), " "));
}

}  // namespace

QemuEngine::QemuEngine(Loop& loop, sys::Workers& workers)
    : loop_(loop), workers_(workers), program_(locate_program()), fingerprint_(describe_build(program_)) {}

QemuMachine::Parts QemuEngine::launch(const MachineSpec& spec, const sys::Fd& memory,
                                      const std::optional<BootFiles>& files, const sys::Fd& devices) const {
  using jail::Access;
  Layout layout = jailed_layout(program_);
  jail::Spec jail{.argv = {},
                  .mounts = jail::system_libraries(),
                  .syscalls = qemu_syscalls(),
                  .max_file_size = std::max(spec.size.disk_mib, spec.size.memory_mib) * kMiB,
                  .pid_file = spec.folder / kPidFile,
                  .dies_with_caller = spec.dies_with_server,
                  .tap = true};
  jail.mounts.push_back({program_, program_, Access::execute});
  for (const char* name : {"qemu", "seabios"}) {
    const fs::path firmware = program_.parent_path().parent_path() / "share" / name;
    if (fs::exists(firmware)) jail.mounts.push_back({firmware, firmware, Access::read});
  }
  jail.mounts.push_back({spec.template_disk, layout.template_disk, Access::read});
  jail.mounts.push_back({spec.scratch_disk, layout.scratch_disk, Access::write});
  if (files) {
    layout.boot = {.kernel = "/vm/kernel", .initramfs = "/vm/initramfs"};
    jail.mounts.push_back({files->kernel, layout.boot->kernel, Access::read});
    jail.mounts.push_back({files->initramfs, layout.boot->initramfs, Access::read});
  }
  jail.argv = command_line(layout, spec.size);

  const sys::Fd monitor = sys::listen_unix(spec.folder / kMonitorSocket);
  const sys::Fd link = sys::listen_unix(spec.folder / kLinkSocket);
  // The pipe's size bounds what QEMU can make us keep. Once it is full, further output is dropped.
  sys::Pipe output = sys::make_pipe();
  sys::set_nonblocking(output.reader.get());
  sys::set_nonblocking(output.writer.get());
  return {.folder = spec.folder,
          .process = jail::launch(jail, output.writer.get(),
                                  {monitor.get(), link.get(), memory.get(), devices.get()}),
          .output = std::move(output.reader),
          .boot_memory = {}};
}

Task<std::unique_ptr<Machine>> QemuEngine::boot(MachineSpec spec, BootFiles files) {
  sys::Fd memory = sys::make_memory_file("guest-memory");
  sys::check(::ftruncate(memory.get(), static_cast<off_t>(spec.size.memory_mib * kMiB)),
             "size the guest's memory");
  QemuMachine::Parts parts = co_await workers_.run([&] { return launch(spec, memory, files, sys::Fd()); });
  parts.boot_memory = std::move(memory);
  co_return std::make_unique<QemuMachine>(loop_, workers_, std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuEngine::restore(MachineSpec spec, const MemoryImage& image) {
  const sys::Fd devices = sys::open_file(sys::path_of(image.devices), O_RDONLY);
  QemuMachine::Parts parts =
      co_await workers_.run([&] { return launch(spec, image.memory, std::nullopt, devices); });
  auto machine = std::make_unique<QemuMachine>(loop_, workers_, std::move(parts));
  co_await sys::on_failure(machine->load_devices(kDevicesFd), machine->kill());
  co_return machine;
}

std::unique_ptr<Machine> QemuEngine::adopt(const fs::path& folder) {
  auto process = jail::find(folder / kPidFile);
  if (!process) return nullptr;
  return std::make_unique<QemuMachine>(
      loop_, workers_,
      QemuMachine::Parts{.folder = folder, .process = std::move(*process), .output = {}, .boot_memory = {}});
}

}  // namespace paddock::engine::qemu
