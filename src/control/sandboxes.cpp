#include "control/sandboxes.h"

#include "control/snapshots.h"
#include "control/templates.h"
#include "model/limits.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

using model::OperationKind;
using model::OperationState;
using model::SandboxState;

constexpr Duration kCreateTurnPatience = 1min;
constexpr std::size_t kListBatch = 100;
constexpr std::size_t kMaxPageBytes = 4 * kMiB;

}  // namespace

Task<> Sandboxes::start() {
  std::vector<model::Sandbox> sandboxes = co_await commons_.store.all_sandboxes();
  for (model::Sandbox& sandbox : sandboxes) {
    // Its use since its record last changed is not known.
    if (sandbox.state == SandboxState::running) sandbox.activity = model::Activity::at(sys::now());
    Presence& presence = commons_.roster.note(sandbox);
    if (model::has_vm(sandbox.state)) presence.receipts = co_await commons_.loans.lend_again(sandbox);
  }
  co_await commons_.node.recover(std::move(sandboxes));
  tasks_.spawn(follow_failures());
}

Task<> Sandboxes::take_up(model::Operation operation) {
  std::optional<model::Sandbox> sandbox =
      co_await commons_.store.find_sandbox(operation.tenant, operation.sandbox_id);
  const std::shared_ptr<Running> running = commons_.operations.track(operation);
  if (operation.kind == OperationKind::delete_sandbox) {
    tasks_.spawn(finish_remove(running, std::move(sandbox)));
  } else if (sandbox && sandbox->state == SandboxState::creating) {
    tasks_.spawn(restart_create(running, std::move(*sandbox)));
  } else {
    tasks_.spawn(finish_create(running, std::nullopt));
  }
}

Task<OperationStatus> Sandboxes::create(const model::IdempotencyKey& key, model::SandboxRequest request) {
  model::validate(request);
  model::validate(request.network, commons_.settings.profiles);
  commons_.loans.take_in(key.tenant, request.network, {});
  model::Sandbox sandbox;
  sandbox.size = model::resolve_size(request.resources, commons_.settings.largest);
  sandbox.id = sys::make_id("sbx_");
  sandbox.tenant = key.tenant;
  sandbox.request = std::move(request);
  co_return co_await commons_.operations.answer_once(key, begin_create(key, std::move(sandbox)));
}

Task<model::Snapshot> Sandboxes::inherit_from_snapshot(model::Sandbox& sandbox) {
  model::SandboxRequest& request = sandbox.request;
  model::Snapshot snapshot =
      co_await require_snapshot(commons_.store, sandbox.tenant, request.snapshot_id.value());
  const model::Resources asked = std::exchange(request.resources, snapshot.resources);
  const model::Size& booted = snapshot.state.origin.size;
  if (asked.disk_mib.value_or(booted.disk_mib) != booted.disk_mib) {
    throw Error(ErrorKind::invalid, "the snapshot's disk has {} MiB, which cannot change", booted.disk_mib)
        .with("field", "resources.disk_mib");
  }
  const bool fits =
      asked.vcpu.value_or(0) <= booted.cpus && asked.memory_mib.value_or(0) <= booted.memory_mib;
  if (!fits && request.with_memory && snapshot.state.has_memory) {
    throw Error(
        ErrorKind::invalid,
        "the snapshot's memory is of a VM with {} vCPUs and {} MiB; a larger one must boot from its disk",
        booted.cpus, booted.memory_mib)
        .with("field", "resources");
  }
  if (asked.vcpu) request.resources.vcpu = asked.vcpu;
  if (asked.memory_mib) request.resources.memory_mib = asked.memory_mib;
  sandbox.size =
      model::resolve_size({request.resources.vcpu.value_or(booted.cpus),
                           request.resources.memory_mib.value_or(booted.memory_mib), booted.disk_mib},
                          commons_.settings.largest);
  request.template_ref = snapshot.template_ref;
  request.env.insert(snapshot.env.begin(), snapshot.env.end());
  model::validate(request);
  sandbox.saved = snapshot.state;
  co_return snapshot;
}

Task<std::string> Sandboxes::begin_create(const model::IdempotencyKey& key, model::Sandbox sandbox) {
  const auto guard = co_await commons_.roster.lock_id(sandbox.id, after(kLockPatience));
  store::Changes changes;
  model::TemplateSource source;
  if (sandbox.request.snapshot_id) {
    changes.require(co_await inherit_from_snapshot(sandbox));
  } else {
    source = commons_.templates.choose(sandbox.tenant, sandbox.request.template_ref);
    sandbox.request.resources = source.complete(sandbox.request.resources);
    sandbox.size = model::resolve_size(sandbox.request.resources, commons_.settings.largest);
  }
  co_await commons_.volumes.resolve(sandbox, changes);
  const std::uint64_t disk_bytes = sandbox.saved ? sandbox.saved->size_bytes : 1;
  const Consumption share{.sandboxes = 1,
                          .memory_mib = memory_to_start(sandbox, sandbox.request.with_memory),
                          .disk_bytes = disk_bytes};
  const Quotas::Claim claim = co_await commons_.tenants.quotas().claim(sandbox.tenant, share);
  Throttle::Ticket turn =
      co_await commons_.tenants.throttle_of(sandbox.tenant).take_start_turn(1, after(kCreateTurnPatience));
  const model::NetworkPolicy none;
  SecretLoans::Receipts receipts = co_await commons_.loans.lend(sandbox, none);
  sandbox.placement = co_await commons_.node.launch(sandbox, std::move(source));
  sandbox.created_at = sys::now();
  sandbox.activity = model::Activity::at(sandbox.created_at);
  model::renew_lease(sandbox.request.idle, sandbox.created_at);
  model::Operation operation = new_operation(OperationKind::create_sandbox, sandbox.tenant, sandbox.id);
  mark_running(operation, changes);

  // A VM from the pool is as good as running, so one commit, made while it wakes, records the end result.
  std::optional<model::Operation> recorded_result;
  if (sandbox.placement.from_pool) {
    mark_ended(recorded_result.emplace(operation), OperationState::succeeded, changes);
    sandbox.state = SandboxState::running;
  }
  changes.put(recorded_result.value_or(operation)).remember(key, operation.id, sys::now());
  try {
    co_await commons_.roster.commit(sandbox, std::move(changes));
  } catch (const Error&) {
    tasks_.spawn(commons_.node.retire(sandbox, SandboxState::deleting));
    throw;
  }
  commons_.roster.find(sandbox.tenant, sandbox.id)->receipts = std::move(receipts);
  commons_.roster.ledger_of(sandbox.tenant).expect_disk(sandbox.id, disk_bytes);
  tasks_.spawn(
      finish_create(commons_.operations.track(operation), std::move(recorded_result), std::move(turn)));
  co_return operation.id;
}

Task<> Sandboxes::restart_create(std::shared_ptr<Running> running, model::Sandbox sandbox) {
  auto guard = co_await commons_.roster.lock_id(sandbox.id, kUntilCancelled);
  try {
    // Its tag may have moved meanwhile.
    std::string reference = sandbox.request.template_ref;
    if (const model::Origin& origin = sandbox.placement.origin; origin.image && origin.template_digest)
      reference = model::template_name_in(reference) + "@" + *origin.template_digest;
    model::TemplateSource source;
    if (!sandbox.saved) source = commons_.templates.choose(sandbox.tenant, reference);
    sandbox.placement = co_await commons_.node.launch(sandbox, std::move(source));
  } catch (const Error& error) {
    sandbox.failure = {model::FailureReason::start_failed, error.what()};
    sandbox.state = SandboxState::failed;
  }
  store::Changes changes;
  mark_queued(running->operation, changes);
  mark_running(running->operation, changes);
  changes.put(sandbox).put(running->operation);
  co_await commons_.operations.commit_persistently(std::move(changes));
  commons_.roster.note(sandbox);
  guard.reset();
  co_await finish_create(std::move(running), std::nullopt);
}

Task<> Sandboxes::finish_create(std::shared_ptr<Running> running,
                                std::optional<model::Operation> recorded_result, Throttle::Ticket turn) {
  model::Operation& operation = running->operation;
  std::optional<model::StartReport> report;
  try {
    report = co_await commons_.node.wait_until_started(operation.sandbox_id, kUntilCancelled);
    running->guest_time = std::max<Duration>(
        report->identity_answered - std::max(report->identity_sent, running->tracked_at), 0s);
  } catch (const Error& error) {
    operation.problem = model::Problem::from(error);
  }
  turn.reset();
  if (report && report->failure) operation.problem = report->problem;
  if (!operation.problem && recorded_result) {
    commons_.operations.untrack(*running, *recorded_result);
    co_return;
  }

  const auto guard = co_await commons_.roster.lock_id(operation.sandbox_id, kUntilCancelled);
  std::optional<model::Sandbox> sandbox =
      co_await commons_.store.find_sandbox(operation.tenant, operation.sandbox_id);
  store::Changes changes;
  OperationState outcome = operation.problem ? OperationState::failed : OperationState::succeeded;
  const bool settles = report && sandbox && sandbox->state == SandboxState::creating;
  if (!sandbox || sandbox->state == SandboxState::deleting) {
    outcome = OperationState::canceled;
    operation.problem.reset();
  } else if (settles) {
    sandbox->placement = report->placement;
    sandbox->failure = report->failure;
    sandbox->state = report->failure ? SandboxState::failed : SandboxState::running;
    sandbox->updated_at = sys::now();
    sandbox->activity = model::Activity::at(sandbox->updated_at);
    model::renew_lease(sandbox->request.idle, sandbox->updated_at);
    changes.put(*sandbox);
  } else if (!report && sandbox->failure) {
    operation.problem = {ErrorKind::internal, sandbox->failure->message, {}};
  }
  co_await commons_.operations.complete(*running, outcome, std::move(changes));
  if (settles) commons_.roster.note(*sandbox);
}

Task<OperationStatus> Sandboxes::remove(const model::IdempotencyKey& key, const std::string& sandbox_id) {
  return commons_.operations.answer_once(key, request_remove(key, sandbox_id));
}

Task<std::string> Sandboxes::request_remove(const model::IdempotencyKey& key, const std::string& sandbox_id) {
  const Roster::Locked locked = co_await commons_.roster.lock(key.tenant, sandbox_id, after(kLockPatience));
  const model::Operation operation = new_operation(OperationKind::delete_sandbox, key.tenant, sandbox_id);
  store::Changes changes;
  changes.remember(key, operation.id, sys::now());
  co_return co_await begin_remove(locked.sandbox, operation, std::move(changes));
}

Task<> Sandboxes::remove_when(const Presence& presence, model::Cause cause,
                              const std::function<bool()>& still_due) {
  const Roster::Locked locked =
      co_await commons_.roster.lock(presence.tenant, presence.id, after(kLockPatience));
  if (!presence.queue.empty() || !still_due()) co_return;
  log::info("deleting sandbox {} ({})", presence.id, sys::name_of(cause));
  const model::Operation operation =
      new_operation(OperationKind::delete_sandbox, presence.tenant, presence.id, cause);
  store::Changes changes;
  co_await begin_remove(locked.sandbox, operation, std::move(changes));
}

Task<std::string> Sandboxes::begin_remove(model::Sandbox sandbox, model::Operation operation,
                                          store::Changes changes) {
  sandbox.state = operation.resulting_state = SandboxState::deleting;
  sandbox.updated_at = sys::now();
  mark_running(operation, changes);
  changes.put(sandbox).put(operation);
  const bool recorded = co_await commons_.operations.commit_if_possible(changes);
  if (!recorded) {  // With the disk full, only the deletion itself can make room for its record.
    co_await commons_.node.retire(sandbox, SandboxState::deleting);
    co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  }
  commons_.roster.note(sandbox);
  tasks_.spawn(finish_remove(commons_.operations.track(operation), sandbox));
  co_return operation.id;
}

Task<> Sandboxes::finish_remove(std::shared_ptr<Running> running, std::optional<model::Sandbox> sandbox) {
  const model::Operation& operation = running->operation;
  std::shared_ptr<Presence> presence;
  try {
    presence = commons_.roster.find(operation.tenant, operation.sandbox_id);
  } catch (const Error&) {
    sandbox.reset();  // Another delete has finished.
  }
  store::Changes changes;
  while (sandbox) {
    // The action that is under way finds that it cannot be recorded, and the rest are canceled.
    while (!presence->queue.empty()) co_await presence->changed.wait(kUntilCancelled);
    try {
      co_await commons_.node.retire(*sandbox, SandboxState::deleting);
      changes.remove(*sandbox);
      break;
    } catch (const std::exception& error) {
      log::error("cannot delete sandbox {} yet: {}", sandbox->id, error.what());
    }
    co_await sys::sleep_until(after(kRetryInterval));
  }
  const auto guard = co_await commons_.roster.lock_id(operation.sandbox_id, kUntilCancelled);
  if (presence) presence->receipts.clear();
  co_await commons_.operations.complete(*running, OperationState::succeeded, std::move(changes));
  commons_.roster.forget(operation.sandbox_id);
  if (sandbox && (sandbox->saved || sandbox->schedule || commons_.roster.is_empty()))
    commons_.housekeeping.collect_soon();
}

Task<model::Sandbox> Sandboxes::get(const std::string& tenant, const std::string& sandbox_id) {
  co_return commons_.roster.as_shown(co_await commons_.roster.read(tenant, sandbox_id));
}

Task<Page<model::Sandbox>> Sandboxes::list(const std::string& tenant, store::Position after,
                                           std::size_t limit, SandboxFilter filter) {
  Page<model::Sandbox> page;
  for (std::size_t bytes = 0;;) {
    const std::size_t wanted = std::min(limit + 1 - page.records.size(), kListBatch + 1);
    std::vector<model::Sandbox> batch = co_await read_batch(tenant, filter, after, wanted);
    for (model::Sandbox& sandbox : batch) {
      after = {sandbox.created_at, sandbox.id};
      sandbox = commons_.roster.as_shown(std::move(sandbox));
      if (!filter.matches(sandbox)) continue;
      page.more = page.records.size() == limit || bytes > kMaxPageBytes;
      if (page.more) co_return page;
      // No listing shows these, and they can be large.
      sandbox.request.env.clear();
      sandbox.request.network = {};
      bytes += sys::encode(sandbox.request).size();
      page.records.push_back(std::move(sandbox));
    }
    if (batch.size() < wanted) co_return page;
  }
}

Task<std::vector<model::Sandbox>> Sandboxes::read_batch(const std::string& tenant,
                                                        const SandboxFilter& filter, store::Position after,
                                                        std::size_t count) {
  if (filter.is_empty())
    co_return co_await commons_.store.list_sandboxes(tenant, after, static_cast<std::int64_t>(count));
  // The roster knows the states that no record holds, and spares the store every record that cannot match.
  std::vector<model::Sandbox> batch;
  while (batch.size() < count) {
    const std::vector<std::string> ids = commons_.roster.select(tenant, filter, after, count - batch.size());
    if (ids.empty()) break;
    after = {commons_.roster.find(tenant, ids.back())->created_at, ids.back()};
    for (const std::string& id : ids) {
      std::optional<model::Sandbox> sandbox = co_await commons_.store.find_sandbox(tenant, id);
      if (sandbox) batch.push_back(std::move(*sandbox));
    }
  }
  co_return batch;
}

Task<> Sandboxes::follow_failures() {
  for (;;) tasks_.spawn(record_failure(co_await commons_.node.next_failure()));
}

Task<> Sandboxes::record_failure(model::SandboxFailure failure) {
  for (;; co_await sys::sleep_until(after(kRetryInterval))) {
    // Not held while waiting: a delete may be what frees the disk.
    const auto guard = co_await commons_.roster.lock_id(failure.sandbox_id, kUntilCancelled);
    std::optional<model::Sandbox> sandbox =
        co_await commons_.store.find_sandbox(failure.tenant, failure.sandbox_id);
    if (!sandbox || !model::has_vm(sandbox->state) || sandbox->placement.machine_id != failure.machine_id)
      co_return;
    sandbox->state = SandboxState::failed;
    sandbox->failure = failure.failure;
    sandbox->stop.reset();
    sandbox->updated_at = sys::now();
    sandbox->activity = model::Activity::at(sandbox->updated_at);  // A command may have run until now.
    store::Changes changes;
    changes.put(*sandbox).add(
        failure.tenant, failure.sandbox_id,
        model::Event{
            .type = "sandbox.failed", .details = sys::to_json(failure.failure), .created_at = sys::now()});
    const bool recorded = co_await commons_.operations.commit_if_possible(std::move(changes));
    if (!recorded) continue;
    commons_.roster.note(*sandbox);
    commons_.operations.announce(failure.sandbox_id);
    co_return;
  }
}

}  // namespace paddock::control
