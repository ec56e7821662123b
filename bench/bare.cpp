#include "bare.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "sys/ids.h"
#include "sys/socket.h"

namespace paddock::bench {
namespace {

sys::Fd open_unnamed_tap() {
  sys::Fd tap = sys::open_file("/dev/net/tun", O_RDWR);
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  sys::check(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap device");
  return tap;
}

}  // namespace

BareVm::BareVm(node::Host& host, const node::BootSnapshot& snapshot)
    : host_(host),
      snapshot_(snapshot),
      folder_(host.settings.machines_folder / sys::random_hex(8)),
      tasks_(host.loop) {}

Task<Deadline> BareVm::start_and_echo() {
  namespace qemu = engine::qemu;
  const qemu::Layout layout{.program = qemu::kProgram,
                            .template_disk = snapshot_.image.disk(),
                            .scratch_disk = folder_ / "scratch",
                            .memory = "/proc/self/fd/5",
                            .monitor_listener = 3,
                            .link_listener = 4,
                            .tap = 7};
  sys::make_private_directory(folder_);
  sys::copy_sparse(snapshot_.scratch_disk.get(),
                   sys::open_file(layout.scratch_disk, O_WRONLY | O_CREAT).get());
  {
    const sys::Fd monitor = sys::listen_unix(folder_ / qemu::kMonitorSocket);
    const sys::Fd link = sys::listen_unix(folder_ / qemu::kLinkSocket);
    const sys::Fd devices = sys::open_file(sys::path_of(snapshot_.memory.devices), O_RDONLY);
    const sys::Fd tap = open_unnamed_tap();
    sys::Process process = sys::spawn(qemu::command_line(layout, snapshot_.size),
                                      {-1, -1, STDERR_FILENO, monitor.get(), link.get(),
                                       snapshot_.memory.memory.get(), devices.get(), tap.get()});
    machine_ = std::make_unique<qemu::QemuMachine>(
        host_.loop, host_.workers,
        qemu::QemuMachine::Parts{.folder = folder_, .process = std::move(process)});
  }
  co_await machine_->load_devices(6);
  tasks_.spawn(carry_link());

  model::AttachRequest request{.process_id = "echo"};
  request.start.emplace().argv = {"echo", "hi"};
  link::Agent agent(connection_);
  const auto events = co_await agent.attach(std::move(request));
  std::optional<Deadline> output_at;
  for (;;) {
    const auto event = co_await events->next(after(60s));
    if (!event) throw Error(ErrorKind::timed_out, "a bare VM did not answer");
    if (std::holds_alternative<model::OutputChunk>(*event)) output_at = Clock::now();
    if (!std::holds_alternative<model::ProcessExit>(*event)) continue;
    if (!output_at) throw Error(ErrorKind::internal, "echo printed nothing in a bare VM");
    co_return *output_at;
  }
}

Task<> BareVm::carry_link() {
  sys::Stream transport = co_await machine_->connect_link();
  co_await connection_->run(std::move(transport));
}

Task<> BareVm::destroy() {
  co_await tasks_.stop();
  if (machine_) co_await machine_->kill();
  fs::remove_all(folder_);
}

}  // namespace paddock::bench
