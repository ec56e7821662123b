#include "node/resident.h"

#include "model/network_rules.h"
#include "node/mounts.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

using model::SandboxState;

constexpr Duration kIdentityPatience = 2min;
constexpr Duration kFlushPatience = 30s;
constexpr Duration kActivityPatience = 30s;
// So that pinning does not compete with the first command.
constexpr Duration kPinDelay = 100ms;

}  // namespace

Resident::Resident(Services& services, model::Sandbox record, std::unique_ptr<Vm> vm,
                   sys::Semaphore::Permit memory)
    : services_(services),
      record_(std::move(record)),
      vm_(std::move(vm)),
      memory_(std::move(memory)),
      pins_(services.storage.new_hold()),
      life_(services.storage.host.loop) {
  vm_->set_sandbox_id(record_.id);
  if (record_.placement.origin.image) pins_->add(*record_.placement.origin.image);
}

Task<> Resident::live_from(Task<> start) {
  model::Failure failure;
  try {
    co_await std::move(start);
    starting_ = false;
    changed_.notify();
    if (!services_.storage.host.settings.sandboxes_die_with_server) life_.spawn(pin_soon());
    co_await vm_->wait_for_failure(kUntilCancelled);
  } catch (const std::exception& error) {
    failure = {model::FailureReason::start_failed, error.what()};
    if (!vm_->failure()) problem_ = model::Problem::from(error);
  }
  vm_->fail(failure);
  failure = vm_->failure().value();
  log::warning("sandbox {} failed ({}): {}", record_.id, sys::name_of(failure.reason), failure.message);
  services_.gateways.detach(record_.tenant, record_.id);

  // Halted before it is reported, so that no record says `failed` of a VM that still runs.
  const sys::Semaphore::Permit turn = co_await machine_turn_.acquire(1, kUntilCancelled);
  try {
    co_await vm_->halt(SandboxState::failed);
  } catch (const std::exception& error) {
    log::error("cannot end the VMM of sandbox {}: {}", record_.id, error.what());
  }
  memory_.reset();
  record_.failure = failure;
  if (!problem_) problem_ = {ErrorKind::internal, failure.message, {}};
  starting_ = false;
  changed_.notify();
  services_.on_failure({record_.tenant, record_.id, vm_->id(), failure});
}

Task<> Resident::pin_soon() {
  co_await sys::sleep_until(after(kPinDelay));
  Storage& storage = services_.storage;
  const model::Origin origin = record_.placement.origin;
  try {
    co_await storage.bulk.run([&] { storage.pins.pin(origin, *pins_, false); });
  } catch (const std::exception& error) {
    log::warning("cannot pin the template of sandbox {}: {}", record_.id, error.what());
  }
}

Task<> Resident::awaken(bool connections_are_lost) {
  if (vm_->is_paused()) co_await vm_->resume();
  co_await identify(connections_are_lost);
  if (may_have_mounts(record_)) co_await mount_volumes(after(kIdentityPatience));
  co_await connect_network();
  try {
    co_await vm_->launch_apps();
  } catch (const Error& error) {  // Its user must be able to get in and mend that.
    log::warning("sandbox {} cannot start its template's apps: {}", record_.id, error.what());
  }
}

Task<> Resident::adopt() {
  // The crash may have come in the middle of anything, so the VM is put in the state of its record. A VMM
  // that does not answer is never given up: it may come back, with the user's work.
  for (vm_->adopt(); !vm_->failure();) {
    try {
      if (record_.state == SandboxState::paused) {
        co_await vm_->pause(Vm::Link::cut);
        co_await connect_network();
        if (may_have_mounts(record_)) life_.spawn(mount_volumes(kUntilCancelled));
      } else {
        co_await awaken(true);
      }
      co_return;
    } catch (const Error& error) {
      if (!vm_->failure()) log::warning("cannot reach sandbox {} yet: {}", record_.id, error.what());
    }
    co_await vm_->wait_for_failure(after(5s));
  }
  throw Error(ErrorKind::internal, "the VM failed while the server was down");
}

Task<> Resident::identify(bool connections_are_lost) {
  const model::SandboxRequest& request = record_.request;
  const model::Size& booted = record_.placement.origin.size;
  link::Identity identity;
  identity.sandbox_id = record_.id;
  identity.hostname = "sbx-" + record_.id.substr(record_.id.rfind('-') + 1);
  identity.env = model::placeholders_of(request.network);
  if (request.id_variable) identity.env[*request.id_variable] = model::compact_id(record_.id);
  identity.env.insert(request.env.begin(), request.env.end());
  identity.has_network = !request.network.rules.empty();
  if (identity.has_network) identity.authority = services_.gateways.authority_pem();
  identity.connections_are_lost = connections_are_lost;
  if (record_.size.cpus < booted.cpus) identity.cpu_limit = record_.size.cpus;
  identity.withheld_mib = booted.memory_mib - std::min(record_.size.memory_mib, booted.memory_mib);
  const std::uint64_t changes = changes_;
  identity_sent_ = Clock::now();
  co_await vm_->identify(std::move(identity), after(kIdentityPatience));
  identity_answered_ = Clock::now();
  changes_told_ = changes;
}

Task<> Resident::connect_network() {
  co_await vm_->open_tap();
  if (!ended_as_)
    services_.gateways.attach(record_.tenant, {record_.id, record_.request.network}, vm_->tap());
}

Task<> Resident::mount_volumes(Deadline deadline) {
  const std::vector<model::VolumeMount>& mounts = record_.request.mounts;
  try {
    co_await set_mounts(vm_->connection(), mounts, deadline);
  } catch (const Error& error) {
    // A sandbox that has work in it goes on.
    if (!mounts.empty() && record_.state == SandboxState::creating) throw;
    if (!mounts.empty()) log::warning("sandbox {} lacks a volume: {}", record_.id, error.what());
  }
  if (std::exchange(serves_mounts_, true)) co_return;
  for (const model::VolumeMount& mount : mounts) life_.spawn(serve_until_failure(mount));
}

Task<> Resident::serve_until_failure(model::VolumeMount mount) {
  return sys::race(serve_mount(services_.volumes, vm_->connection(), record_.id, std::move(mount)),
                   await_failure());
}

Task<> Resident::await_failure() { co_await vm_->wait_for_failure(kUntilCancelled); }

Task<model::StartReport> Resident::wait_until_started(Deadline deadline) {
  while (starting_ && !ended_as_) {
    const bool changed = co_await changed_.wait(deadline);
    if (changed) continue;
    const std::string doing = progress ? progress() : "";
    throw Error(ErrorKind::not_ready, "sandbox {} is not answering yet{}", record_.id,
                doing.empty() ? "" : ": " + doing);
  }
  if (ended_as_) throw model::not_running(record_.id, *ended_as_, std::nullopt);
  co_return model::StartReport{record_.placement, record_.failure, problem_, identity_sent_,
                               identity_answered_};
}

void Resident::update(const model::Sandbox& record) {
  record_.request.network = record.request.network;
  record_.size = record.size;
  ++changes_;
  services_.gateways.update(record_.tenant, {record_.id, record_.request.network});
  // Programs that are running need the authority and the limits too, and no command may come to bring them.
  if (!std::exchange(is_telling_, true)) life_.spawn(tell_changes());
}

// In the background, since a change must never wait for a guest.
Task<> Resident::tell_changes() {
  const std::shared_ptr<void> until_done(nullptr, [this](void*) { is_telling_ = false; });
  while (starting_) co_await changed_.wait(kUntilCancelled);
  // A guest that is paused is told when it resumes.
  while (changes_told_ != changes_ && !vm_->is_paused() && !vm_->failure()) co_await identify();
}

Task<std::shared_ptr<model::Guest>> Resident::guest(Deadline deadline) {
  const model::StartReport report = co_await wait_until_started(deadline);
  if (report.failure) throw model::not_running(record_.id, SandboxState::failed, report.failure);
  // It stands still for a capture, and then needs its clock set.
  while (vm_->is_paused() && !ended_as_ && !vm_->failure()) {
    const bool changed = co_await changed_.wait(deadline);
    if (!changed)
      throw Error(ErrorKind::not_ready, "sandbox {} is standing still for a snapshot", record_.id);
  }
  if (changes_told_ != changes_) co_await identify();
  co_return vm_->agent();
}

Task<std::string> Resident::console() {
  if (record_.failure) co_return vm_->last_console();
  const sys::Semaphore::Permit turn = co_await use_machine();
  co_return co_await vm_->machine().console();
}

Task<model::GuestActivity> Resident::activity(bool with_commands) {
  co_await wait_until_started(after(kActivityPatience));
  model::GuestActivity activity{.cpu_time = vm_->machine().process().cpu_time()};
  if (!with_commands) co_return activity;
  const link::CommandActivity commands = co_await vm_->agent()->activity(after(kActivityPatience));
  if (commands.idle_ms)
    activity.last_command = sys::now() - std::clamp<std::int64_t>(*commands.idle_ms, 0, 1L << 40) * 1ms;
  co_return activity;
}

Task<sys::Semaphore::Permit> Resident::use_machine() {
  co_await wait_until_started(after(kIdentityPatience));
  sys::Semaphore::Permit turn =
      co_await machine_turn_.acquire(1, kUntilCancelled);  // Each use has deadlines.
  if (vm_->failure()) throw model::not_running(record_.id, SandboxState::failed, vm_->failure());
  if (ended_as_) throw model::not_running(record_.id, *ended_as_, std::nullopt);
  co_return turn;
}

Task<> Resident::pause() {
  const sys::Semaphore::Permit turn = co_await use_machine();
  co_await sys::on_failure(vm_->pause(Vm::Link::cut), thaw());
}

Task<> Resident::resume() {
  const sys::Semaphore::Permit turn = co_await use_machine();
  co_await thaw();
  if (vm_->failure()) throw model::not_running(record_.id, SandboxState::failed, vm_->failure());
  if (std::exchange(is_cut_off_, false)) co_await connect_network();
}

// Its clock has stood still. Setting that is not waited for, but no command gets ahead of it.
Task<> Resident::thaw() {
  ++changes_;
  for (int attempt = 1; vm_->is_paused() && !vm_->failure(); ++attempt) {
    std::string problem;
    try {
      co_await vm_->resume();
      break;
    } catch (const Error& error) {
      problem = error.what();
    }
    // If the VMM has ended, its engine finds a better reason meanwhile.
    co_await vm_->wait_for_failure(after(2s));
    if (attempt == 3) vm_->fail({model::FailureReason::vmm_exited, "the VMM cannot go on: " + problem});
  }
  changed_.notify();
  if (!std::exchange(is_telling_, true)) life_.spawn(tell_changes());
}

Task<> Resident::thaw_if_paused() {
  if (vm_->is_paused()) co_await thaw();
}

Task<> Resident::flush(bool even_if_paused) {
  try {
    co_await wait_until_started(after(kFlushPatience));
    if (even_if_paused && vm_->is_paused()) {
      const sys::Semaphore::Permit turn = co_await use_machine();
      services_.gateways.detach(record_.tenant, record_.id);
      is_cut_off_ = true;
      co_await thaw();
    }
    if (vm_->is_paused()) co_return;
    co_await vm_->agent()->settle(after(kFlushPatience));
  } catch (const Error& error) {
    log::warning("sandbox {} has not written out its caches: {}", record_.id, error.what());
  }
}

Task<> Resident::save_into(const model::Sandbox& sandbox, model::SaveRequest request, const Thaw& thaw,
                           model::Stored& stored) {
  try {
    stored = co_await save_vm(services_.storage, *vm_, sandbox, request, thaw);
    co_return;
  } catch (const Error& error) {
    if (error.detail("chunk").empty()) throw;
    log::warning("a snapshot of sandbox {} does without its parent: {}", record_.id, error.what());
  }
  model::Sandbox orphan = sandbox;
  orphan.saved.reset();
  stored = co_await save_vm(services_.storage, *vm_, orphan, request, thaw);
}

Task<model::Stored> Resident::save(model::Sandbox sandbox, model::SaveRequest request) {
  // Also with memory, so that the disk is whole by itself if the memory can never run again.
  co_await flush(false);
  const sys::Semaphore::Permit turn = co_await use_machine();
  const bool was_paused = vm_->is_paused();
  Thaw go_on;
  if (!was_paused && !request.stays_paused) go_on = [this] { return thaw(); };
  model::Stored stored;
  Task<> saving = save_into(sandbox, request, go_on, stored);
  if (!was_paused) saving = sys::on_failure(std::move(saving), thaw_if_paused());
  co_await std::move(saving);
  co_return stored;
}

Task<> Resident::mould_into(const model::Sandbox& sandbox, Casting casting, const Thaw& thaw,
                            std::shared_ptr<const Mould>& mould) {
  mould = co_await mould_from_vm(services_.storage, *vm_, sandbox, casting, thaw);
}

Task<std::shared_ptr<const Mould>> Resident::make_mould(model::Sandbox sandbox, Casting casting) {
  const sys::Semaphore::Permit turn = co_await use_machine();
  const bool was_paused = vm_->is_paused();
  Thaw go_on;
  if (!was_paused) go_on = [this] { return thaw(); };
  std::shared_ptr<const Mould> mould;
  Task<> making = mould_into(sandbox, casting, go_on, mould);
  if (!was_paused) making = sys::on_failure(std::move(making), thaw_if_paused());
  co_await std::move(making);
  co_return mould;
}

Task<> Resident::end(SandboxState state, bool keeps_disk) {
  life_.cancel();
  ended_as_ = state;
  changed_.notify();
  services_.gateways.detach(record_.tenant, record_.id);
  co_await life_.join();
  const sys::Semaphore::Permit turn = co_await machine_turn_.acquire(1, kUntilCancelled);
  Task<> ending = keeps_disk ? vm_->halt(state) : vm_->destroy(state);
  co_await std::move(ending);
  memory_.reset();
}

Task<> Resident::leave(bool vm_runs_on) {
  co_await life_.stop();
  if (vm_runs_on) co_await vm_->release();
}

}  // namespace paddock::node
