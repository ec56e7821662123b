#include "node/vm.h"

#include "engine/engines.h"
#include "engine/failures.h"
#include "image/ext4.h"
#include "image/kernel.h"
#include "jail/cgroup.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

// Long enough for an emulated boot on a host that is very busy.
constexpr Duration kWarmUpPatience = 5min;
constexpr int kRehearsals = 4;
// When a VMM dies its link closes first, and the engine needs a moment to learn why.
constexpr Duration kExplanationPatience = 35s;

}  // namespace

Vm::Vm(Host& host, std::string id)
    : host_(host),
      id_(id.empty() ? sys::make_id("vm_") : std::move(id)),
      sandbox_id_(id_),
      folder_(host.settings.machines_folder / id_),
      connection_(std::make_shared<link::Connection>()),
      agent_(std::make_shared<link::Agent>(connection_)),
      supervision_(host.loop) {}

engine::MachineSpec Vm::spec_for(const image::Image& image, model::Size size) const {
  return {.folder = folder_,
          .size = size,
          .template_disk = image.disk(),
          .scratch_disk = scratch_disk(),
          .dies_with_server = host_.settings.sandboxes_die_with_server,
          .cgroup = host_.settings.cgroup ? std::optional(*host_.settings.cgroup / id_) : std::nullopt};
}

Task<> Vm::boot(const image::Image& image, model::Size size) {
  const engine::BootFiles files{.kernel = image.kernel(), .initramfs = folder_ / "initramfs"};
  co_await host_.workers.run([&] {
    sys::make_private_directory(folder_);
    image::make_scratch_disk(scratch_disk(), size.disk_mib * kMiB);
    sys::write_file(files.initramfs, image::make_initramfs(host_.settings.agent_program, image.modules()));
    fs::permissions(files.initramfs, fs::perms(0444));
  });
  supervise(co_await host_.engine.boot(spec_for(image, size), files));
}

Task<> Vm::restore(std::shared_ptr<const BootSnapshot> snapshot) {
  snapshot_ = std::move(snapshot);
  co_await host_.workers.run([&] {
    sys::make_private_directory(folder_);
    sys::copy_sparse(snapshot_->scratch_disk.get(), sys::open_file(scratch_disk(), O_WRONLY | O_CREAT).get());
  });
  engine::MachineSpec spec = spec_for(snapshot_->image, snapshot_->size);
  if (wants_tap_) spec.on_launch = [this](const sys::Process& vmm) { begin_tap(vmm); };
  supervise(co_await host_.engine.restore(std::move(spec), snapshot_->memory));
}

void Vm::adopt() {
  if (auto machine = engine::adopt_machine(host_.loop, host_.workers, folder_)) {
    supervise(std::move(machine));
  } else {
    fail({model::FailureReason::vmm_exited,
          "the VMM ended, or the host restarted, while the server was down"});
  }
}

Task<> Vm::open_tap() {
  if (!tap_ && !making_tap_) begin_tap(machine_->process());
  while (making_tap_) co_await tap_made_.wait(kUntilCancelled);  // The helper has a deadline.
  if (!tap_) throw Error(tap_error_.value());
}

void Vm::begin_tap(const sys::Process& vmm) {
  supervision_.spawn(make_tap(vmm.copy_pidfd()));
  making_tap_ = true;
}

Task<> Vm::make_tap(sys::Fd vmm) {
  try {
    tap_ = co_await egress::open_tap(host_.workers, std::move(vmm), folder_ / "names");
  } catch (const Error& error) {
    tap_error_ = error;
  }
  making_tap_ = false;
  tap_made_.notify();
}

Task<> Vm::identify(link::Identity identity, Deadline deadline) {
  if (has_authority_) identity.authority.reset();
  const bool brings_authority = identity.authority.has_value();
  co_await agent_->identify(std::move(identity), deadline);
  has_authority_ = has_authority_ || brings_authority;
}

Task<> Vm::warm_up(const image::Image& image, std::optional<std::string> authority) {
  const Deadline deadline = after(kWarmUpPatience);
  link::Identity identity;
  identity.hostname = "sandbox";
  identity.default_user = image.manifest.default_user;
  identity.has_network = authority.has_value();
  identity.authority = std::move(authority);
  identity.sandbox_id = sys::make_id("warm_");
  co_await identify(identity, deadline);
  for (const auto& argv : image.manifest.warm_up) co_await agent_->run(argv, deadline);
  co_await agent_->settle(deadline);

  // A claim, rehearsed until the guest reuses pages that the host has already copied for it.
  for (int round = 0; round < kRehearsals && !image.manifest.warm_up.empty(); ++round) {
    identity.sandbox_id = sys::make_id("warm_");
    co_await identify(identity, deadline);
    co_await agent_->run(image.manifest.warm_up.back(), deadline);
  }
}

void Vm::set_held(bool held) {
  if (machine_) machine_->set_held(held);
}

void Vm::supervise(std::unique_ptr<engine::Machine> machine) {
  machine_ = std::move(machine);
  connect_link();
  supervision_.spawn(watch_machine());
  supervision_.spawn(watch_agent());
}

void Vm::connect_link() { link_.emplace(host_.loop).spawn(carry_link()); }

Task<> Vm::stop_supervising() {
  if (link_) co_await link_->stop();
  co_await supervision_.stop();
}

Task<> Vm::capture(const sys::Fd& memory, const sys::Fd& devices, const sys::Fd& scratch) {
  capturing_ = true;
  co_await link_->stop();
  co_await sys::finally(save(memory, devices, scratch), carry_on());
}

Task<> Vm::save(const sys::Fd& memory, const sys::Fd& devices, const sys::Fd& scratch) {
  co_await machine_->pause();
  co_await machine_->capture(memory, devices);
  co_await host_.workers.run(
      [&] { sys::copy_sparse(sys::open_file(scratch_disk(), O_RDONLY).get(), scratch.get()); });
}

Task<> Vm::carry_on() {
  capturing_ = false;
  try {
    co_await machine_->resume();
    connect_link();
  } catch (const Error& error) {
    fail({model::FailureReason::vmm_exited,
          fmt::format("the VMM cannot go on after a capture: {}", error.what())});
  }
}

Task<> Vm::carry_link() {
  try {
    sys::Stream transport = co_await machine_->connect_link();
    co_await connection_->run(std::move(transport));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::protocol) {
      fail({model::FailureReason::guest_protocol_error,
            fmt::format("the guest sent garbage: {}", error.what())});
    }
  }
  co_await wait_for_failure(after(kExplanationPatience));
  fail({model::FailureReason::vmm_exited, "the VMM closed the link"});
}

Task<> Vm::watch_machine() { fail(co_await machine_->wait_for_failure()); }

// A guest that has halted or hung gives no sign of it. It is asked only while somebody waits for it.
Task<> Vm::watch_agent() {
  constexpr int kMostMisses = 4;
  const Duration interval = host_.settings.guest_patience / (kMostMisses + 1);
  for (int misses = 0; !failure_;) {
    if (misses == 0) co_await sys::sleep_until(after(interval));
    if (misses == 0 && !connection_->has_calls()) continue;
    try {
      const bool answered = co_await agent_->ping(after(interval));
      misses = answered || capturing_ ? 0 : misses + 1;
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

Task<> Vm::halt() {
  connection_->close(model::not_running(sandbox_id_, model::SandboxState::deleting, std::nullopt));
  co_await stop_supervising();
  if (machine_) co_await sys::shield(machine_->kill());
  machine_.reset();
  tap_.reset();
  if (host_.settings.cgroup)
    co_await host_.workers.run([&] { jail::remove_cgroup(*host_.settings.cgroup / id_); });
  snapshot_.reset();
}

Task<> Vm::destroy() {
  if (!machine_)
    machine_ =
        engine::adopt_machine(host_.loop, host_.workers, folder_);  // What a crash or a failed start left.
  co_await halt();
  co_await host_.workers.run([&] { fs::remove_all(folder_); });
}

Task<> Vm::release() {
  co_await stop_supervising();
  if (machine_) co_await machine_->release();
}

}  // namespace paddock::node
