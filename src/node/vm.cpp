#include "node/vm.h"

#include "engine/engines.h"
#include "engine/failures.h"
#include "image/ext4.h"
#include "image/kernel.h"
#include "jail/cgroup.h"
#include "node/apps.h"
#include "sys/extents.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

// Long enough for an emulated boot on a host that is very busy.
constexpr Duration kWarmUpPatience = 5min;
constexpr int kRehearsals = 4;
constexpr Duration kGreetingPatience = 500ms;
// When a VMM dies its link closes first, and the engine needs a moment to learn why.
constexpr Duration kExplanationPatience = 35s;

}  // namespace

void VmFolder::sync_disk() const {
  for (const fs::path& file : {scratch_disk(), path, path.parent_path()}) sys::sync_path(file);
}

void VmFolder::clone_disk(const std::string& moment, const std::string& keep) const {
  for (const fs::path& file : fs::directory_iterator(path)) {
    if (file.extension() == disk_at(moment).extension() && file.stem() != keep) fs::remove(file);
  }
  sys::copy_with_room(sys::open_file(scratch_disk(), O_RDONLY),
                      sys::open_file(disk_at(moment), O_WRONLY | O_CREAT));
}

Vm::Vm(Host& host, std::string id)
    : host_(host),
      id_(id.empty() ? sys::make_id("vm_") : std::move(id)),
      sandbox_id_(id_),
      folder_{host.settings.machines_folder / id_},
      connection_(std::make_shared<link::Connection>()),
      agent_(std::make_shared<link::Agent>(connection_)),
      tap_(host.loop, host.workers, folder_.names()),
      supervision_(host.loop) {}

engine::MachineSpec Vm::spec_for(const image::Image& image, model::Size size) const {
  return {.folder = folder_.path,
          .size = size,
          .template_disks = image.disks(),
          .scratch_disk = folder_.scratch_disk(),
          .dies_with_server = host_.settings.sandboxes_die_with_server,
          .cgroup = host_.settings.cgroup ? std::optional(*host_.settings.cgroup / id_) : std::nullopt};
}

Task<> Vm::boot(const image::Image& image, model::Size size) {
  const engine::BootFiles files{.kernel = image.kernel(), .initramfs = folder_.path / "initramfs"};
  co_await host_.workers.run([&] {
    sys::make_private_directory(folder_.path);
    if (!fs::exists(folder_.scratch_disk()))
      image::make_scratch_disk(folder_.scratch_disk(), size.disk_mib * kMiB);
    sys::write_file(files.initramfs, image::make_initramfs(host_.settings.agent_program, image.modules()));
    fs::permissions(files.initramfs, fs::perms(0444));
  });
  unlaunched_apps_ = image.manifest.apps;
  supervise(co_await host_.engine.boot(spec_for(image, size), files), false);
}

Task<> Vm::restore(std::shared_ptr<const BootSnapshot> snapshot) {
  snapshot_ = std::move(snapshot);
  co_await host_.workers.run([&] {
    sys::make_private_directory(folder_.path);
    sys::copy_sparse(snapshot_->scratch_disk.get(),
                     sys::open_file(folder_.scratch_disk(), O_WRONLY | O_CREAT).get());
    if (!snapshot_->names.empty()) sys::write_file(folder_.names(), snapshot_->names);
  });
  co_await start(*snapshot_, false);
}

Task<> Vm::start(const Seed& seed, bool stays_paused) {
  memory_ = seed.memory;
  engine::MachineSpec spec = spec_for(seed.image, seed.origin.size);
  if (wants_tap_) spec.on_launch = [this](const sys::Process& vmm) { tap_.begin(vmm); };
  spec.patch = seed.patch;
  spec.stays_paused = stays_paused;
  supervise(co_await host_.engine.restore(std::move(spec), *seed.memory, *seed.devices), stays_paused);
}

void Vm::adopt() {
  if (auto machine = engine::adopt_machine(host_.loop, host_.workers, folder_.path)) {
    supervise(std::move(machine), true);
  } else {
    fail({model::FailureReason::vmm_exited,
          "the VMM ended, or the host restarted, while the server was down"});
  }
}

engine::Machine& Vm::machine() {
  if (!machine_) throw model::not_running(sandbox_id_, model::SandboxState::failed, failure_);
  return *machine_;
}

Task<> Vm::identify(link::Identity identity, Deadline deadline) {
  if (has_authority_) identity.authority.reset();
  const bool brings_authority = identity.authority.has_value();
  co_await agent_->identify(std::move(identity), deadline);
  has_authority_ = has_authority_ || brings_authority;
}

Task<> Vm::greet(const image::Image& image, std::optional<std::string> authority) {
  link::Identity identity;
  identity.sandbox_id = sys::make_id("warm_");
  identity.hostname = "sandbox";
  identity.defaults = image.manifest.defaults;
  identity.connections_are_lost = !image.manifest.apps.empty();
  identity.has_network = authority.has_value();
  identity.authority = std::move(authority);
  return identify(std::move(identity), after(kWarmUpPatience));
}

Task<> Vm::warm_up(const image::Image& image, std::optional<std::string> authority) {
  const Deadline deadline = after(kWarmUpPatience);
  co_await greet(image, authority);
  for (const auto& argv : image.manifest.warm_up) co_await run_if_present(argv, deadline);
  co_await agent_->settle(deadline);

  // A claim, rehearsed until the guest reuses pages that the host has already copied for it.
  for (int round = 0; round < kRehearsals && !image.manifest.warm_up.empty(); ++round) {
    co_await greet(image, authority);
    co_await run_if_present(image.manifest.warm_up.back(), deadline);
  }
}

// An image need not have the usual programs, nor need they work.
Task<> Vm::run_if_present(std::vector<std::string> argv, Deadline deadline) {
  try {
    co_await agent_->run(std::move(argv), deadline);
  } catch (const Error& error) {
    if (failure_ || error.kind() == ErrorKind::timed_out) throw;
  }
}

Task<> Vm::launch_apps() { co_await node::launch_apps(*agent_, std::exchange(unlaunched_apps_, {})); }

void Vm::set_held(bool held) {
  if (machine_) machine_->set_held(held);
}

void Vm::supervise(std::unique_ptr<engine::Machine> machine, bool paused) {
  machine_ = std::move(machine);
  paused_ = paused;
  if (!paused) link_.emplace(host_.loop).spawn(carry_link());
  supervision_.spawn(watch_machine());
  supervision_.spawn(watch_agent());
}

Task<> Vm::cut_link() {
  if (link_) co_await link_->stop();
  link_.reset();
}

Task<> Vm::pause(Link link) {
  paused_ = true;
  ++pauses_;
  if (link == Link::cut) {
    co_await cut_link();
    co_await machine().wait_for_hang_up();
  }
  co_await machine().pause();
}

// A link that was cut is made again only now: a guest that found it there on waking could hang.
Task<> Vm::resume() {
  co_await machine().resume();
  paused_ = false;
  ++pauses_;
  if (!link_) link_.emplace(host_.loop).spawn(carry_link());
}

Task<engine::Capture> Vm::capture(model::Size size) {
  co_await pause(Link::cut);
  engine::Capture capture = co_await machine().capture(size);
  const sys::Extents overlay =
      co_await host_.workers.run([&] { return sys::read_extents(folder_.overlay()); });
  capture.changed = sys::unite(capture.changed, overlay);
  co_return capture;
}

Task<> Vm::carry_link() {
  try {
    for (Duration patience = kGreetingPatience;; patience *= 2) {
      sys::Stream transport = co_await machine_->connect_link();
      bool is_silent = false;
      co_await sys::race(connection_->run(std::move(transport)), watch_greeting(patience, is_silent));
      if (!is_silent) break;
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::protocol) {
      fail({model::FailureReason::guest_protocol_error,
            fmt::format("the guest sent garbage: {}", error.what())});
    }
  }
  co_await wait_for_failure(after(kExplanationPatience));
  fail({model::FailureReason::vmm_exited, "the VMM closed the link"});
}

// If a transport is cut while QEMU writes to it, the guest's port stays blocked until the next cut.
Task<> Vm::watch_greeting(Duration patience, bool& is_silent) {
  co_await sys::sleep_until(after(patience));
  if (connection_->is_open()) co_await sys::sleep_until(kUntilCancelled);
  is_silent = true;
}

Task<> Vm::watch_machine() { fail(co_await machine_->wait_for_failure()); }

// A guest that has halted or hung gives no sign of it. It is asked only while somebody waits for it.
Task<> Vm::watch_agent() {
  constexpr int kMostMisses = 4;
  const Duration interval = host_.settings.guest_patience / (kMostMisses + 1);
  for (int misses = 0; !failure_;) {
    if (misses == 0) co_await sys::sleep_until(after(interval));
    if (misses == 0 && (paused_ || !connection_->has_calls())) continue;
    try {
      const std::uint64_t pauses = pauses_;
      const bool answered = co_await agent_->ping(after(interval));
      misses = answered || paused_ || pauses_ != pauses ? 0 : misses + 1;
      if (misses == 0) continue;
      const std::string console = co_await machine_->console();
      if (misses == kMostMisses) fail(engine::explain_guest_silence(console));
    } catch (const Error&) {
      misses = 0;  // If the VMM is stuck, the guest cannot answer, and may yet.
    }
  }
}

void Vm::fail(model::Failure failure) {
  if (failure_) return;
  failure_ = std::move(failure);
  connection_->close(model::not_running(sandbox_id_, model::SandboxState::failed, failure_));
  failed_.notify();
}

Task<bool> Vm::wait_for_failure(Deadline deadline) {
  if (!failure_) co_await failed_.wait(deadline);
  co_return failure_.has_value();
}

Task<> Vm::end_machine(model::SandboxState state) {
  connection_->close(model::not_running(sandbox_id_, state, std::nullopt));
  co_await cut_link();
  co_await supervision_.stop();
  if (!machine_) machine_ = engine::adopt_machine(host_.loop, host_.workers, folder_.path);
  if (machine_) last_console_ = machine_->known_console();
  if (machine_) co_await sys::shield(machine_->kill());
  machine_.reset();
  co_await tap_.close();
  snapshot_.reset();
  host_.workers.let_go(std::move(memory_));  // The last to let go of an image frees it.
  if (host_.settings.cgroup)
    co_await host_.workers.run([&] { jail::remove_cgroup(*host_.settings.cgroup / id_); });
}

Task<> Vm::halt(model::SandboxState state) {
  co_await end_machine(state);
  co_await host_.workers.run([&] {
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder_.path, absent)) {
      if (file != folder_.scratch_disk() && file != folder_.names()) fs::remove(file);
    }
  });
}

Task<> Vm::destroy(model::SandboxState state) {
  co_await end_machine(state);
  co_await host_.workers.run([&] { fs::remove_all(folder_.path); });
}

Task<> Vm::release() {
  co_await cut_link();
  co_await supervision_.stop();
  co_await tap_.close();
  if (machine_) co_await machine_->release();
}

}  // namespace paddock::node
