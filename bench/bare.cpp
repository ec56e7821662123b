#include "bare.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "engine/firecracker/engine.h"
#include "engine/qemu/engine.h"
#include "engine/vmm.h"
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

std::uint64_t BareSave::bytes() const {
  std::uint64_t total = 0;
  for (const fs::path& file : {state(), memory(), disk()})
    total += fs::exists(file) ? sys::allocated_bytes(sys::open_file(file, O_RDONLY)) : 0;
  return total;
}

BareVm::BareVm(node::Host& host, const node::BootSnapshot& snapshot)
    : host_(host),
      snapshot_(snapshot),
      folder_(host.settings.machines_folder / sys::random_hex(8)),
      tasks_(host.loop) {}

fs::path BareVm::scratch() const { return folder_ / engine::kScratchInJail; }

Task<> BareVm::restore_qemu(const BareSave* save) {
  namespace qemu = engine::qemu;
  qemu::Layout layout{.program = qemu::kProgram,
                      .template_disks = snapshot_.image.disks(),
                      .scratch_disk = scratch(),
                      .memory = "/proc/self/fd/5",
                      .monitor_listener = 3,
                      .link_listener = 4,
                      .tap = 7};
  if (save != nullptr) layout.memory.reset();
  const auto accelerator =
      host_.engine.name() == engine::kQemuKvm ? qemu::Accelerator::kvm : qemu::Accelerator::emulation;
  const sys::Fd monitor = sys::listen_unix(folder_ / qemu::kMonitorSocket);
  const sys::Fd link = sys::listen_unix(folder_ / qemu::kLinkSocket);
  const sys::Fd devices =
      sys::open_file(save != nullptr ? save->state() : sys::path_of(*snapshot_.devices), O_RDONLY);
  const sys::Fd tap = open_unnamed_tap();
  // No stderr: outside the jail, QEMU complains each time that it cannot punch a hole in the snapshot.
  sys::Process process = sys::spawn(
      qemu::command_line(layout, snapshot_.origin.size, accelerator, host_.settings.rate_limits),
      {-1, -1, -1, monitor.get(), link.get(), snapshot_.memory->memory.get(), devices.get(), tap.get()});
  auto machine = std::make_unique<qemu::QemuMachine>(
      host_.loop, host_.workers, qemu::QemuMachine::Parts{.folder = folder_, .process = std::move(process)});
  const engine::MachineSpec running;
  co_await machine->load(6, running);
  machine_ = std::move(machine);
}

Task<> BareVm::restore_firecracker(const BareSave* save) {
  namespace firecracker = engine::firecracker;
  static const fs::path kProgram = firecracker::find_firecracker().path;
  // The snapshot names its files relative to the working directory.
  fs::create_directory(folder_ / firecracker::kRunFolder);
  fs::create_symlink(snapshot_.image.disk(), folder_ / engine::template_in_jail(0));
  fs::current_path(folder_);
  sys::Fd console = firecracker::make_output_pipe();
  sys::Fd log = firecracker::make_output_pipe();
  sys::Process process = sys::spawn(firecracker::command_line(kProgram),
                                    {-1, console.get(), console.get(), log.get(),
                                     snapshot_.memory->memory.get(), snapshot_.devices->get()});
  fs::current_path("/");
  auto machine = std::make_unique<firecracker::FirecrackerMachine>(
      host_.loop, host_.workers,
      firecracker::FirecrackerMachine::Parts{folder_, std::move(process), std::move(console),
                                             std::move(log)});
  json::object request =
      firecracker::restore_request(save != nullptr ? std::optional(save->memory()) : std::nullopt);
  if (save != nullptr) request["snapshot_path"] = save->state().native();
  request["network_overrides"].emplace_array().push_back(
      {{"iface_id", "net"}, {"host_dev_name", "t" + sys::random_hex(6)}});
  co_await machine->request("PUT", "/snapshot/load", std::move(request));
  machine_ = std::move(machine);
}

Task<Deadline> BareVm::start_and_echo() {
  fs::create_directories(scratch().parent_path());
  sys::copy_sparse(snapshot_.scratch_disk.get(), sys::open_file(scratch(), O_WRONLY | O_CREAT).get());
  return restore_and_echo(nullptr);
}

Task<Deadline> BareVm::load_and_echo(const BareSave& save, bool copies_disk) {
  fs::create_directories(scratch().parent_path());
  if (copies_disk) {
    co_await host_.workers.run([&] {
      sys::copy_sparse(sys::open_file(save.disk(), O_RDONLY).get(),
                       sys::open_file(scratch(), O_WRONLY | O_CREAT).get());
    });
  } else {
    fs::rename(save.disk(), scratch());
  }
  co_return co_await restore_and_echo(&save);
}

Task<> BareVm::run(std::vector<std::string> argv) {
  link::Agent agent(connection_);
  co_await agent.run(std::move(argv), after(5min));
}

Task<> BareVm::save(const BareSave& save, bool synced) {
  co_await tasks_.stop();
  if (auto* qemu = dynamic_cast<engine::qemu::QemuMachine*>(machine_.get())) {
    co_await qemu->pause();
    const sys::Fd file = sys::open_file(save.state(), O_WRONLY | O_CREAT);
    co_await qemu->execute("migrate-set-parameters", R"({"max-bandwidth":1000000000000})");
    co_await qemu->execute("getfd", R"({"fdname":"state"})", file.get());
    co_await qemu->migrate("migrate", "fd:state");
  } else {
    auto& firecracker = dynamic_cast<engine::firecracker::FirecrackerMachine&>(*machine_);
    json::value paused = json::object{{"state", "Paused"}};
    json::value files =
        json::object{{"snapshot_path", save.state().native()}, {"mem_file_path", save.memory().native()}};
    co_await firecracker.request("PATCH", "/vm", std::move(paused));
    co_await firecracker.request("PUT", "/snapshot/create", std::move(files));
  }
  sys::copy_sparse(sys::open_file(scratch(), O_RDONLY).get(),
                   sys::open_file(save.disk(), O_WRONLY | O_CREAT).get());
  if (synced) sys::sync_tree(save.folder);
}

Task<Deadline> BareVm::restore_and_echo(const BareSave* save) {
  Task<> restore =
      host_.engine.name() == engine::kFirecracker ? restore_firecracker(save) : restore_qemu(save);
  co_await std::move(restore);
  tasks_.spawn(carry_link());

  model::AttachRequest request{.process_id = sys::make_id("proc_")};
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
