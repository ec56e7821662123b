#include "node/local_node.h"

#include <set>
#include <thread>

#include "model/network_rules.h"
#include "node/resources.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

using model::SandboxState;

constexpr std::size_t kMaxQueuedCreates = 256;
constexpr Duration kStartPatience = 2min;
constexpr Duration kTurnPatience = 30min;
constexpr Duration kRequestStartPatience = 20s;

}  // namespace

struct LocalNode::Resident {
  explicit Resident(Loop& loop) : life(loop) {}

  void enter(SandboxState state) {
    record.state = state;
    changed.notify();
  }

  model::Sandbox record;  // `creating` also while it is being adopted.
  sys::Semaphore::Permit memory;
  std::unique_ptr<Vm> vm;
  // How often the policy has changed, and how often it had when the guest last got its placeholders.
  std::uint64_t network_changes = 0;
  std::uint64_t network_changes_told = 0;
  bool authority_is_coming = false;
  Deadline identity_sent;
  Deadline identity_answered;
  sys::Event changed;
  sys::TaskGroup life;
};

LocalNode::LocalNode(Loop& loop, engine::Engine& engine, sys::Workers& workers, Settings settings)
    : host_{loop, workers, engine, std::move(settings)},
      memory_mib_(static_cast<std::uint64_t>(static_cast<double>(host_memory_mib()) *
                                             host_.settings.memory_overcommit)),
      restores_(std::uint64_t{2} * std::max(1U, std::thread::hardware_concurrency())),
      gateways_(loop, workers, host_.settings.egress, host_.settings.authority_file),
      templates_(host_),
      pool_(host_, templates_, gateways_.authority_pem()),
      tasks_(loop) {
  sys::make_private_directory(host_.settings.machines_folder);
}

Task<> LocalNode::stop() {
  // First, since a VMM that has not been released when an error unwinds this object is killed.
  const auto residents = std::exchange(residents_, {});
  for (const auto& [id, resident] : residents) {
    co_await resident->life.stop();
    if (!host_.settings.sandboxes_die_with_server) co_await resident->vm->release();
  }
  co_await tasks_.stop();
  co_await gateways_.stop();
  co_await sys::finally(pool_.stop(), templates_.stop());
  for (const auto& [id, resident] : residents) {
    if (host_.settings.sandboxes_die_with_server) co_await resident->vm->destroy();
  }
}

Task<model::NodeStatus> LocalNode::status() {
  co_return model::NodeStatus{.engine = host_.engine.name(),
                              .pool_ready = pool_.ready(),
                              .pool_size = host_.settings.pool_size,
                              .loaded_snapshots = templates_.loaded(),
                              .memory_admitted_mib = memory_mib_.used(),
                              .memory_limit_mib = memory_mib_.capacity()};
}

Task<> LocalNode::recover(std::vector<model::Sandbox> sandboxes) {
  std::set<std::string> strays = co_await host_.workers.run([&] {
    std::set<std::string> ids;
    for (const fs::path& folder : fs::directory_iterator(host_.settings.machines_folder))
      ids.insert(folder.filename());
    return ids;
  });
  for (model::Sandbox& sandbox : sandboxes) {
    const std::string machine_id = sandbox.placement.machine_id;
    if (sandbox.state == SandboxState::running) {
      sys::Semaphore::Permit memory = memory_mib_.take(sandbox.size.memory_mib);
      settle_in(std::move(sandbox), std::make_unique<Vm>(host_, machine_id), std::move(memory),
                Start::by_adoption);
      strays.erase(machine_id);
    } else if (sandbox.state == SandboxState::failed) {
      strays.erase(machine_id);  // Its disk stays until it is deleted.
    }
  }
  for (const std::string& machine_id : strays) tasks_.spawn(destroy_machine(machine_id));
  pool_.start();
}

Task<model::Placement> LocalNode::launch(model::Sandbox sandbox) {
  templates_.require_known(sandbox.request.template_ref);
  sys::Semaphore::Permit memory = co_await admit(sandbox.size);
  pool_.make_way();
  std::unique_ptr<Vm> vm = pool_.take(sandbox.size);
  const bool from_pool = vm != nullptr;
  if (!from_pool) vm = std::make_unique<Vm>(host_);
  sandbox.placement = {
      .machine_id = vm->id(),
      .engine = host_.engine.name(),
      .template_digest = from_pool ? vm->snapshot()->image.manifest.digest : templates_.digest(),
      .from_pool = from_pool};
  const Start start = from_pool ? Start::from_pool : Start::from_snapshot;
  co_return settle_in(std::move(sandbox), std::move(vm), std::move(memory), start).record.placement;
}

Task<sys::Semaphore::Permit> LocalNode::admit(model::Size size) {
  if (size.memory_mib > memory_mib_.capacity()) {
    throw Error(ErrorKind::failed_precondition,
                "the sandbox needs {} MiB, and this host admits {} MiB in all", size.memory_mib,
                memory_mib_.capacity());
  }
  const Duration patience =
      memory_mib_.waiting() < kMaxQueuedCreates ? host_.settings.admission_patience : 0s;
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

LocalNode::Resident& LocalNode::settle_in(model::Sandbox sandbox, std::unique_ptr<Vm> vm,
                                          sys::Semaphore::Permit memory, Start start) {
  Resident& resident = *(residents_[sandbox.id] = std::make_shared<Resident>(host_.loop));
  vm->set_sandbox_id(sandbox.id);
  resident.record = std::move(sandbox);
  resident.record.state = SandboxState::creating;
  resident.memory = std::move(memory);
  resident.vm = std::move(vm);
  resident.life.spawn(live(resident, start));
  return resident;
}

Task<> LocalNode::live(Resident& resident, Start start) {
  Vm& vm = *resident.vm;
  model::Sandbox& record = resident.record;
  try {
    if (start == Start::from_pool) co_await start_from_pool(resident);
    if (start == Start::from_snapshot) co_await start_from_snapshot(resident);
    if (start == Start::by_adoption) co_await start_by_adoption(resident);
    resident.enter(SandboxState::running);
    co_await vm.wait_for_failure(kUntilCancelled);
  } catch (const std::exception& error) {
    record.failure = {model::FailureReason::start_failed, error.what()};
  }
  if (vm.failure()) record.failure = vm.failure();
  const model::Failure failure = record.failure.value();
  log::warning("sandbox {} failed ({}): {}", record.id, sys::name_of(failure.reason), failure.message);
  gateways_.detach(record.tenant, record.id);
  // Halted before it is reported, so that no record says `failed` of a VM that still runs.
  try {
    co_await vm.halt();
  } catch (const Error& error) {
    log::error("cannot end the VMM of sandbox {}: {}", record.id, error.what());
  }
  resident.memory.reset();
  if (record.state != SandboxState::deleting) resident.enter(SandboxState::failed);
  failures_.push_back({record.tenant, record.id, failure});
  failure_added_.notify();
}

Task<> LocalNode::start_from_pool(Resident& resident) {
  co_await resident.vm->machine().resume();
  co_await identify(resident);
  co_await connect_network(resident);
}

Task<> LocalNode::start_from_snapshot(Resident& resident) {
  const auto snapshot = co_await templates_.get(resident.record.size);  // Waiting for it takes no turn.
  const sys::Semaphore::Permit turn = co_await restores_.acquire(1, after(kTurnPatience));
  if (!turn) throw Error(ErrorKind::timed_out, "timed out waiting for other sandboxes to start");
  resident.vm->plan_tap();
  co_await templates_.restore(*resident.vm, resident.record.size);
  resident.record.placement.template_digest = resident.vm->snapshot()->image.manifest.digest;
  co_await identify(resident);
  co_await connect_network(resident);
}

Task<> LocalNode::start_by_adoption(Resident& resident) {
  Vm& vm = *resident.vm;
  // The crash may have come between the record and the claim, so the claim is made again. A VMM that does
  // not answer is never given up: it may come back, with the user's work.
  for (vm.adopt(); !vm.failure();) {
    try {
      if (!vm.tap()) co_await connect_network(resident);
      co_await vm.machine().resume();
      co_await identify(resident);
      co_return;
    } catch (const Error& error) {
      if (!vm.failure()) log::warning("cannot reach sandbox {} yet: {}", resident.record.id, error.what());
    }
    co_await vm.wait_for_failure(after(5s));
  }
  throw Error(ErrorKind::internal, "the VM failed while the server was down");
}

Task<> LocalNode::identify(Resident& resident) {
  const model::Sandbox& record = resident.record;
  link::Identity identity;
  identity.sandbox_id = record.id;
  identity.hostname = "sbx-" + record.id.substr(record.id.rfind('-') + 1);
  identity.env = model::placeholders_of(record.request.network);
  identity.env.insert(record.request.env.begin(), record.request.env.end());
  identity.has_network = !record.request.network.rules.empty();
  if (identity.has_network) identity.authority = gateways_.authority_pem();
  const std::uint64_t network_changes = resident.network_changes;
  resident.identity_sent = Clock::now();
  co_await resident.vm->identify(std::move(identity), after(kStartPatience));
  resident.identity_answered = Clock::now();
  resident.network_changes_told = network_changes;
}

Task<> LocalNode::identify_when_running(Resident& resident) {
  while (resident.record.state == SandboxState::creating) co_await resident.changed.wait(kUntilCancelled);
  resident.authority_is_coming = false;
  if (resident.record.state == SandboxState::running) co_await identify(resident);
}

Task<> LocalNode::connect_network(Resident& resident) {
  co_await resident.vm->open_tap();
  const model::Sandbox& record = resident.record;
  if (record.state != SandboxState::deleting)
    gateways_.attach(record.tenant, {record.id, record.request.network}, resident.vm->tap());
}

Task<> LocalNode::set_network(std::string sandbox_id, model::NetworkPolicy policy) {
  const auto found = residents_.find(sandbox_id);
  if (found == residents_.end()) co_return;
  Resident& resident = *found->second;
  resident.record.request.network = policy;
  ++resident.network_changes;
  // Programs that are running need the authority too, and there may be no next command to bring it.
  if (!policy.rules.empty() && !resident.vm->has_authority() &&
      !std::exchange(resident.authority_is_coming, true))
    resident.life.spawn(identify_when_running(resident));
  gateways_.update(resident.record.tenant, {std::move(sandbox_id), std::move(policy)});
}

Task<> LocalNode::set_secret(std::string tenant, std::string name, std::optional<model::SecretValue> secret) {
  co_return gateways_.set_secret(tenant, {std::move(name), std::move(secret)});
}

Task<> LocalNode::settle_egress(std::optional<std::string> tenant) {
  return tenant ? gateways_.sync(*tenant) : gateways_.sync_all();
}

std::shared_ptr<LocalNode::Resident> LocalNode::find(const std::string& sandbox_id) const {
  const auto resident = residents_.find(sandbox_id);
  if (resident == residents_.end())
    throw model::not_running(sandbox_id, SandboxState::deleting, std::nullopt);
  return resident->second;
}

Task<model::StartReport> LocalNode::wait_until_started(std::string sandbox_id, Deadline deadline) {
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  const model::Sandbox& record = resident->record;
  while (record.state == SandboxState::creating) {
    const bool changed = co_await resident->changed.wait(deadline);
    if (!changed) throw Error(ErrorKind::not_ready, "sandbox {} is not answering yet", sandbox_id);
  }
  if (record.state == SandboxState::deleting)
    throw model::not_running(sandbox_id, record.state, std::nullopt);
  co_return model::StartReport{record.placement, record.failure, resident->identity_sent,
                               resident->identity_answered};
}

Task<std::string> LocalNode::progress(std::string sandbox_id) {
  const auto resident = residents_.find(sandbox_id);
  co_return resident == residents_.end() ? "" : templates_.progress(resident->second->record.size);
}

Task<std::shared_ptr<model::Processes>> LocalNode::processes(std::string sandbox_id) {
  const model::StartReport report = co_await wait_until_started(sandbox_id, after(kRequestStartPatience));
  if (report.failure) throw model::not_running(sandbox_id, SandboxState::failed, report.failure);
  pool_.make_way();
  const std::shared_ptr<Resident> resident = find(sandbox_id);
  // Here, and not with the change, which must never wait for a guest.
  if (resident->network_changes_told != resident->network_changes) co_await identify(*resident);
  co_return resident->vm->agent();
}

Task<> LocalNode::destroy(model::Sandbox sandbox) {
  const auto found = residents_.find(sandbox.id);
  if (found == residents_.end()) {
    co_await destroy_machine(sandbox.placement.machine_id);
    co_return;
  }
  const std::shared_ptr<Resident> resident = found->second;
  const auto lock = co_await machine_locks_.lock(resident->vm->id(), after(kStartPatience));
  resident->life.cancel();
  resident->enter(SandboxState::deleting);
  gateways_.detach(resident->record.tenant, sandbox.id);
  co_await resident->life.join();
  co_await resident->vm->destroy();
  resident->memory.reset();
  residents_.erase(sandbox.id);
}

Task<> LocalNode::destroy_machine(std::string machine_id) {
  const auto lock = co_await machine_locks_.lock(machine_id, after(kStartPatience));
  Vm vm(host_, machine_id);
  co_await vm.destroy();
}

Task<model::SandboxFailure> LocalNode::next_failure() {
  while (failures_.empty()) co_await failure_added_.wait(kUntilCancelled);
  model::SandboxFailure failure = std::move(failures_.front());
  failures_.pop_front();
  co_return failure;
}

}  // namespace paddock::node
