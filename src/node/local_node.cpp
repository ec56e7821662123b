#include "node/local_node.h"

#include <thread>

#include "link/wire.h"
#include "node/resources.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

using model::SandboxState;

constexpr std::size_t kMaxQueuedCreates = 256;
constexpr Duration kMachineLockPatience = 2min;
constexpr Duration kTurnPatience = 30min;
constexpr Duration kRequestStartPatience = 20s;

}  // namespace

LocalNode::LocalNode(Loop& loop, engine::Engine& engine, sys::Workers& workers, Settings settings)
    : host_{loop, workers, engine, std::move(settings)},
      storage_(host_),
      memory_mib_(static_cast<std::uint64_t>(static_cast<double>(host_memory_mib()) *
                                             host_.settings.memory_overcommit)),
      restores_(std::uint64_t{2} * std::max(1U, std::thread::hardware_concurrency())),
      gateways_(loop, workers, host_.settings.egress, host_.settings.authority_file),
      volumes_(loop, host_.settings.volumes_folder),
      templates_(host_, Templates::ForTenants{storage_, gateways_}),
      pool_(storage_, templates_, gateways_.authority_pem()),
      workshop_(storage_, gateways_, templates_, pool_),
      kept_disks_(host_),
      services_{storage_, gateways_, volumes_,
                [this](model::SandboxFailure failure) {
                  failures_.push_back(std::move(failure));
                  failure_added_.notify();
                }},
      tasks_(loop) {
  // Finding out takes a while, and nothing is saved of a sandbox that dies with the server.
  fit_ = host_.settings.sandboxes_die_with_server ? model::Fit{.engine = engine.name()} : engine.fit();
  fit_.vmm += fmt::format(", link {}", link::kVersion);
}

Task<> LocalNode::stop() {
  // First, since a VMM that has not been released when an error unwinds this object is killed.
  const bool vms_run_on = !host_.settings.sandboxes_die_with_server;
  const auto residents = std::exchange(residents_, {});
  for (const auto& [id, resident] : residents) co_await resident->leave(vms_run_on);
  for (const auto& [id, prepared] : prepared_) co_await prepared.vm->release();  // A record may name it.
  co_await tasks_.stop();
  co_await volumes_.stop();
  co_await kept_disks_.stop();
  co_await sys::finally(sys::finally(pool_.stop(), templates_.stop()), gateways_.stop());
  for (const auto& [id, resident] : residents) {
    if (!vms_run_on) co_await resident->vm().destroy();
  }
}

Task<model::NodeStatus> LocalNode::status() {
  co_return model::NodeStatus{.engine = host_.engine.name(),
                              .pool_ready = pool_.ready({}),
                              .pool_size = host_.settings.pool_size,
                              .loaded_snapshots = templates_.loaded(),
                              .memory_admitted_mib = memory_mib_.used(),
                              .memory_limit_mib = memory_mib_.capacity()};
}

Task<> LocalNode::recover(std::vector<model::Sandbox> sandboxes) {
  std::set<std::string> strays = co_await host_.workers.run([&] {
    std::set<std::string> ids;
    for (const fs::path& folder : fs::directory_iterator(host_.settings.machines_folder)) {
      if (folder.filename().native().starts_with("vm_")) ids.insert(folder.filename());
    }
    return ids;
  });
  for (model::Sandbox& sandbox : sandboxes) {
    const std::string machine_id = sandbox.placement.machine_id;
    if (sandbox.state == SandboxState::creating || sandbox.state == SandboxState::deleting ||
        machine_id.empty())
      continue;
    strays.erase(machine_id);
    if (!model::has_vm(sandbox.state)) {
      tasks_.spawn(clear_machine(machine_id, true));  // The crash may have come before its VMM's end.
      continue;
    }
    sys::Semaphore::Permit memory = memory_mib_.take(sandbox.placement.origin.size.memory_mib);
    Resident& resident =
        settle_in(std::move(sandbox), std::make_unique<Vm>(host_, machine_id), std::move(memory));
    resident.live(resident.adopt());
  }
  for (const std::string& machine_id : strays) tasks_.spawn(clear_machine(machine_id, false));
  pool_.start();
}

Task<model::Placement> LocalNode::launch(model::Sandbox sandbox, model::TemplateSource source) {
  const std::optional<model::SavedState> saved = sandbox.saved;
  if (saved && saved->has_memory && sandbox.request.with_memory) require_fit(saved->origin);
  model::Size size = sandbox.size;
  if (saved && saved->has_memory && sandbox.request.with_memory) size = saved->origin.size;
  sys::Semaphore::Permit memory = co_await admit(size);

  pool_.make_way();
  const model::Shape shape{std::move(source), size};
  std::unique_ptr<Vm> vm = saved ? nullptr : pool_.take(shape);
  const bool from_pool = vm != nullptr;
  if (!from_pool) vm = std::make_unique<Vm>(host_);
  sandbox.placement = {
      .machine_id = vm->id(), .origin = templates_.expected_origin(shape), .from_pool = from_pool};
  if (from_pool) sandbox.placement.origin = vm->snapshot()->origin;
  if (saved) sandbox.placement.origin = saved->origin;
  sandbox.placement.origin.fit = fit_;

  Resident& resident = settle_in(std::move(sandbox), std::move(vm), std::move(memory));
  if (from_pool) {
    resident.live(resident.awaken(false));
  } else {
    if (!saved) resident.progress = [this, shape] { return templates_.progress(shape); };
    resident.live(saved ? start_from_saved(resident) : start_from_template(resident, shape));
  }
  co_return resident.record().placement;
}

Task<sys::Semaphore::Permit> LocalNode::admit(model::Size size, bool may_wait) {
  if (size.memory_mib > memory_mib_.capacity()) {
    throw Error(ErrorKind::failed_precondition,
                "the sandbox needs {} MiB, and this host admits {} MiB in all", size.memory_mib,
                memory_mib_.capacity());
  }
  const Duration patience =
      may_wait && memory_mib_.waiting() < kMaxQueuedCreates ? host_.settings.admission_patience : 0s;
  sys::Semaphore::Permit memory = co_await memory_mib_.acquire(size.memory_mib, after(patience));
  if (!memory) {
    throw Error(
        ErrorKind::no_capacity,
        "the host is full: sandboxes hold {} of the {} MiB that it admits (delete one, or try again later)",
        memory_mib_.used(), memory_mib_.capacity());
  }
  require_headroom(host_.settings.machines_folder);
  co_return memory;
}

Task<sys::Semaphore::Permit> LocalNode::take_restore_turn() {
  sys::Semaphore::Permit turn = co_await restores_.acquire(1, after(kTurnPatience));
  if (!turn) throw Error(ErrorKind::timed_out, "timed out waiting for other sandboxes to start");
  co_return turn;
}

Resident& LocalNode::settle_in(model::Sandbox sandbox, std::unique_ptr<Vm> vm,
                               sys::Semaphore::Permit memory) {
  std::shared_ptr<Resident>& resident = residents_[sandbox.id];
  resident = std::make_shared<Resident>(services_, std::move(sandbox), std::move(vm), std::move(memory));
  return *resident;
}

Task<> LocalNode::start_from_template(Resident& resident, model::Shape shape) {
  model::Origin& origin = resident.record().placement.origin;
  const auto snapshot = co_await templates_.get(shape);  // Waiting for it takes no turn.
  const sys::Semaphore::Permit turn = co_await take_restore_turn();
  resident.vm().plan_tap();
  co_await templates_.restore(resident.vm(), shape);
  origin = resident.vm().snapshot()->origin;
  origin.fit = fit_;
  co_await resident.awaken(!snapshot->image.manifest.apps.empty());
}

Task<> LocalNode::update(model::Sandbox sandbox) {
  if (const auto found = residents_.find(sandbox.id); found != residents_.end())
    found->second->update(sandbox);
  co_return;
}

Task<> LocalNode::set_secret(std::string tenant, std::string name, std::optional<model::SecretValue> secret) {
  co_return gateways_.set_secret(tenant, {std::move(name), std::move(secret)});
}

Task<> LocalNode::settle_egress(std::optional<std::string> tenant) {
  return tenant ? gateways_.sync(*tenant) : gateways_.sync_all();
}

std::shared_ptr<Resident> LocalNode::find(const std::string& sandbox_id) const {
  const auto resident = residents_.find(sandbox_id);
  if (resident == residents_.end())
    throw model::not_running(sandbox_id, SandboxState::deleting, std::nullopt);
  return resident->second;
}

Task<model::StartReport> LocalNode::wait_until_started(std::string sandbox_id, Deadline deadline) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  co_return co_await resident->wait_until_started(deadline);
}

Task<std::string> LocalNode::progress(std::string sandbox_id) {
  const auto resident = residents_.find(sandbox_id);
  co_return resident != residents_.end() && resident->second->progress ? resident->second->progress() : "";
}

Task<std::shared_ptr<model::Guest>> LocalNode::guest(std::string sandbox_id) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  std::shared_ptr<model::Guest> agent = co_await resident->guest(after(kRequestStartPatience));
  pool_.make_way();
  co_return agent;
}

Task<std::string> LocalNode::console(std::string sandbox_id) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  co_return co_await resident->console();
}

Task<model::GuestActivity> LocalNode::activity(std::string sandbox_id, bool with_commands) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  co_return co_await resident->activity(with_commands);
}

Task<> LocalNode::pause(std::string sandbox_id) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  co_await resident->pause();
}

Task<> LocalNode::resume(std::string sandbox_id) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  pool_.make_way();
  co_await resident->resume();
}

Task<> LocalNode::flush(std::string sandbox_id) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  co_await resident->flush(true);
  co_await storage_.bulk.run([&] { resident->vm().folder().sync_disk(); });
}

Task<> LocalNode::retire(model::Sandbox sandbox, SandboxState state) {
  const std::string& machine_id = sandbox.placement.machine_id;
  const bool keeps_disk = state == SandboxState::stopped || state == SandboxState::suspended;
  if (!keeps_disk) co_await kept_disks_.drop(sandbox.id);
  if (const auto found = residents_.find(sandbox.id); found != residents_.end()) {
    const std::shared_ptr<Resident> resident = found->second;
    co_await resident->end(state, keeps_disk);
    residents_.erase(sandbox.id);
  } else if (!machine_id.empty()) {
    co_await clear_machine(machine_id, keeps_disk);
  }

  if (state != SandboxState::suspended && !sandbox.request.mounts.empty()) co_await leave_volumes(sandbox);
  if (state == SandboxState::suspended)
    kept_disks_.add(sandbox.id, sandbox.saved.value().manifest, machine_id);
  if (state != SandboxState::stopped || machine_id.empty()) co_return;
  const auto hold = storage_.new_hold();
  co_await storage_.bulk.run([&] {
    const VmFolder folder{host_.settings.machines_folder / machine_id};
    if (!fs::exists(folder.scratch_disk())) return;
    folder.sync_disk();
    try {
      storage_.pins.pin({.image = sandbox.placement.origin.image}, *hold, true);
    } catch (const Error& error) {
      log::warning("sandbox {} needs the cache, as its template cannot be pinned: {}", sandbox.id,
                   error.what());
    }
  });
}

Task<> LocalNode::clear_machine(std::string machine_id, bool keeps_disk) {
  const auto lock = co_await machine_locks_.lock(machine_id, after(kMachineLockPatience));
  Vm vm(host_, machine_id);
  Task<> clearing = keeps_disk ? vm.halt(SandboxState::stopped) : vm.destroy();
  co_await std::move(clearing);
}

Task<model::SandboxFailure> LocalNode::next_failure() {
  while (failures_.empty()) co_await failure_added_.wait(kUntilCancelled);
  model::SandboxFailure failure = std::move(failures_.front());
  failures_.pop_front();
  co_return failure;
}

}  // namespace paddock::node
