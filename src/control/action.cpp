#include "control/action.h"

#include "control/snapshots.h"
#include "model/limits.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

using model::OperationKind;
using model::SandboxState;

constexpr Duration kStartTurnPatience = 30min;
// At least, so that the request which woke it is not cut short by a brief lease.
constexpr std::int64_t kLeaseAfterAccessMs = 300'000;

model::Sandbox child_of(const model::Sandbox& parent, const model::ForkOrder& order,
                        model::Placement placement) {
  model::Sandbox child{.id = sys::make_id("sbx_"),
                       .tenant = parent.tenant,
                       .request = parent.request,
                       .size = parent.size,
                       .state = SandboxState::running,
                       .placement = std::move(placement),
                       .saved = parent.saved,
                       .parent_id = parent.id,
                       .activity = model::Activity::at(sys::now()),
                       .created_at = sys::now(),
                       .updated_at = sys::now()};
  model::SandboxRequest& request = child.request;
  request.snapshot_id.reset();
  if (order.name) request.name = order.name;
  for (const auto& [name, value] : order.env) request.env[name] = value;
  request.metadata = order.metadata.value_or(request.metadata);
  request.network = order.network.value_or(request.network);
  request.idle = order.idle.value_or(request.idle);
  model::renew_lease(request.idle, child.created_at);
  return child;
}

}  // namespace

Task<model::Operation> Action::perform() {
  switch (operation_.kind) {
    case OperationKind::checkpoint_sandbox:
      co_await checkpoint();
      break;
    case OperationKind::rollback_sandbox:
      co_await roll_back();
      break;
    case OperationKind::fork_sandbox:
      co_await fork();
      break;
    case OperationKind::enable_sandbox_snapshots:
    case OperationKind::disable_sandbox_snapshots:
      co_await change_schedule();
      break;
    default:
      co_await change_state();
  }
  co_return operation_;
}

Task<> Action::change_state() {
  model::Node& node = commons_.node;
  if (transition_.to == sandbox_.state) {
    Roster::Locked locked = co_await reread();
    // Another wake came first, perhaps with a shorter lease.
    if (auto& lease = locked.sandbox.request.idle.lease; lease && order_.lease_ms)
      lease->ends_at = std::max<std::optional<Time>>(lease->ends_at, sys::now() + *order_.lease_ms * 1ms);
    co_await commit(locked.sandbox);
  } else if (transition_.through == SandboxState::pausing) {
    co_await node.pause(sandbox_.id);
    co_await sys::on_failure(commit_pause_or_resume(), put_back());
  } else if (transition_.through == SandboxState::resuming) {
    co_await node.resume(sandbox_.id);
    co_await sys::on_failure(commit_pause_or_resume(), put_back());
  } else if (transition_.through == SandboxState::suspending) {
    co_await suspend();
  } else if (transition_.through == SandboxState::stopping) {
    co_await stop();
  } else {
    store::Changes changes;
    co_await run_as(sandbox_, transition_.through == SandboxState::restoring, std::move(changes));
  }
}

Task<Roster::Locked> Action::reread() {
  Roster::Locked locked = co_await commons_.roster.lock(sandbox_.tenant, sandbox_.id, kUntilCancelled);
  if (locked.sandbox.state == SandboxState::deleting)
    throw model::not_running(sandbox_.id, SandboxState::deleting, std::nullopt);
  co_return locked;
}

void Action::enter(model::Sandbox& sandbox, SandboxState state) const {
  if (state == SandboxState::running && sandbox.state != state) {
    model::IdlePolicy& idle = sandbox.request.idle;
    model::renew_lease(idle, sys::now(), operation_.cause == model::Cause::access ? kLeaseAfterAccessMs : 0);
    if (idle.lease && order_.lease_ms) idle.lease->ends_at = sys::now() + *order_.lease_ms * 1ms;
  }
  sandbox.state = state;
  sandbox.failure.reset();
  sandbox.stop = {operation_.kind, operation_.cause, sys::now()};
  if (state == SandboxState::running) sandbox.stop.reset();
  // A command may have been running until now. Only an idle stage has looked.
  if (operation_.cause != model::Cause::idle) sandbox.activity = model::Activity::at(sys::now());
}

Task<> Action::commit(model::Sandbox& sandbox, store::Changes changes) {
  operation_.resulting_state = sandbox.state;
  mark_ended(operation_, model::OperationState::succeeded, changes);
  changes.put(operation_);
  co_await commons_.roster.commit(sandbox, std::move(changes));
}

Task<> Action::commit_pause_or_resume() {
  Roster::Locked locked = co_await reread();
  if (locked.sandbox.failure)
    throw model::not_running(sandbox_.id, SandboxState::failed, locked.sandbox.failure);
  enter(locked.sandbox, transition_.to);
  co_await commit(locked.sandbox);
}

Task<> Action::commit_dormant(SandboxState state, std::optional<model::SavedState> saved, bool keeps_machine,
                              store::Changes changes) {
  Roster::Locked locked = co_await reread();
  model::Sandbox& sandbox = locked.sandbox;
  enter(sandbox, state);
  sandbox.saved = std::move(saved);
  if (!keeps_machine) sandbox.placement = {.origin = sandbox.saved.value().origin};
  if (state == SandboxState::stopped) sandbox.placement.origin.boot.reset();
  co_await commit(sandbox, std::move(changes));
}

// The commit has been made, so what fails here is left for the server's next start.
Task<> Action::retire(model::Sandbox sandbox, SandboxState state) {
  try {
    co_await commons_.node.retire(std::move(sandbox), state);
  } catch (const std::exception& error) {
    log::error("cannot clear the VM of sandbox {}: {}", sandbox_.id, error.what());
  }
}

// For a guest that has been paused, or let run, on the way to a state that it did not reach.
Task<> Action::put_back() {
  try {
    if (sandbox_.state == SandboxState::running) co_await commons_.node.resume(sandbox_.id);
    if (sandbox_.state == SandboxState::paused) co_await commons_.node.pause(sandbox_.id);
  } catch (const Error& error) {
    log::warning("sandbox {} cannot go on as it was: {}", sandbox_.id, error.what());
  }
}

Task<> Action::take_start_turn(std::uint64_t count) {
  if (commons_.tenants.throttle_of(sandbox_.tenant).limits_starts())
    co_await sys::race(wait_for_start_turn(count), fail_when_deleted());
}

Task<> Action::wait_for_start_turn(std::uint64_t count) {
  start_turn_ = co_await commons_.tenants.throttle_of(sandbox_.tenant)
                    .take_start_turn(count, after(kStartTurnPatience));
}

Task<> Action::fail_when_deleted() const {
  const std::shared_ptr<Presence> presence = commons_.roster.find(sandbox_.tenant, sandbox_.id);
  while (presence->state != SandboxState::deleting) co_await presence->changed.wait(kUntilCancelled);
  throw model::not_running(sandbox_.id, SandboxState::deleting, std::nullopt);
}

Task<> Action::suspend() {
  model::Sandbox left = sandbox_;
  co_await sys::on_failure(save_and_commit(left), put_back());
  co_await retire(std::move(left), SandboxState::suspended);
}

Task<> Action::save_and_commit(model::Sandbox& left) {
  // It may be stopped next, and then has only its disk.
  if (sandbox_.state == SandboxState::paused) co_await commons_.node.flush(sandbox_.id);
  const model::SaveRequest request{.with_memory = order_.with_memory, .stays_paused = true};
  const model::Stored stored = co_await commons_.node.save(sandbox_, request);
  left.saved = stored.state;
  Task<> committing = commit_dormant(SandboxState::suspended, stored.state, false);
  co_await std::move(committing);
}

Task<> Action::stop() {
  const bool has_machine = !sandbox_.placement.machine_id.empty();
  model::Stored disk_only;
  std::optional<model::SavedState> saved = sandbox_.saved;
  if (!has_machine) {
    const model::SaveRequest request{.with_memory = false};
    disk_only = co_await commons_.node.save(sandbox_, request);
    saved = disk_only.state;
  }
  if (operation_.kind == OperationKind::stop_sandbox && model::has_vm(sandbox_.state))
    co_await sys::on_failure(commons_.node.flush(sandbox_.id), put_back());
  Task<> committing = commit_dormant(SandboxState::stopped, std::move(saved), has_machine);
  co_await sys::on_failure(std::move(committing), put_back());
  co_await retire(sandbox_, SandboxState::stopped);
}

Task<> Action::run_as(model::Sandbox target, bool with_memory, store::Changes changes) {
  model::Node& node = commons_.node;
  const bool is_restored = with_memory && target.placement.machine_id.empty();
  const Quotas::Claim memory =
      commons_.tenants.quotas().claim_memory(target, memory_to_start(target, is_restored));
  co_await take_start_turn(1);
  target.placement = co_await node.prepare(target, with_memory);
  Roster::Locked locked;
  co_await sys::on_failure(commit_running(target, std::move(changes), locked),
                           node.discard(target.placement.machine_id));
  if (operation_.kind == OperationKind::rollback_sandbox) co_await retire(sandbox_, SandboxState::restoring);
  // Still locked, so that a change of policy comes either before this or after it.
  co_await node.activate(locked.sandbox);
  locked.guard.reset();

  const model::StartReport report = co_await node.wait_until_started(sandbox_.id, kUntilCancelled);
  if (!report.failure) co_return;
  // Its user had put it away to be kept, and must not lose its disk to a lease that it never had the use of.
  locked = co_await reread();
  if (auto& lease = locked.sandbox.request.idle.lease; lease && !model::has_vm(sandbox_.state)) {
    lease->ends_at.reset();
    store::Changes nothing_else;
    co_await commons_.roster.commit(locked.sandbox, std::move(nothing_else));
  }
  throw model::not_running(sandbox_.id, SandboxState::failed, report.failure);
}

Task<> Action::commit_running(const model::Sandbox& target, store::Changes changes, Roster::Locked& locked) {
  locked = co_await reread();
  model::Sandbox& sandbox = locked.sandbox;
  SecretLoans::Receipts receipts = co_await commons_.loans.lend_again(sandbox);
  enter(sandbox, SandboxState::running);
  sandbox.placement = target.placement;
  sandbox.saved = target.saved;
  co_await commit(sandbox, std::move(changes));
  commons_.roster.find(sandbox.tenant, sandbox.id)->receipts = std::move(receipts);
}

Task<> Action::checkpoint() {
  const bool is_rolling = operation_.cause == model::Cause::schedule;
  const model::SaveRequest request{
      .with_memory = order_.with_memory && sandbox_.state != SandboxState::stopped,
      .standalone = order_.standalone};
  Quotas& quotas = commons_.tenants.quotas();
  Ledger& ledger = commons_.roster.ledger_of(sandbox_.tenant);
  // Its size is known only once it is stored. If there is no room for that, it is garbage.
  Consumption size{.saved_bytes = 1};
  co_await quotas.claim(sandbox_.tenant, size);
  const model::Stored stored = co_await commons_.node.save(sandbox_, request);
  size.saved_bytes = ledger.has(stored.state) ? 0 : stored.state.size_bytes;
  const Quotas::Claim claim = co_await quotas.claim(sandbox_.tenant, size);

  Roster::Locked locked = co_await reread();
  model::Sandbox& sandbox = locked.sandbox;
  const model::Snapshot snapshot{
      .id = sys::make_id("snap_"),
      .tenant = sandbox.tenant,
      .sandbox_id = sandbox.id,
      .label = order_.label,
      .retention = is_rolling ? model::Retention::rolling : model::Retention::manual,
      .state = stored.state,
      .template_ref = sandbox.request.template_ref,
      .resources = sandbox.request.resources,
      .env = sandbox.request.env,
      .created_at = sys::now()};
  store::Changes changes;
  changes.add(snapshot);
  if (is_rolling) changes.keep_newest_rolling(sandbox, sandbox.schedule.value().keep);
  if (!sandbox.placement.machine_id.empty()) sandbox.saved = stored.state;
  if (!is_rolling) sandbox.activity.access = sys::now();
  operation_.snapshot_id = snapshot.id;
  co_await commit(sandbox, std::move(changes));
  ledger.put_snapshot(snapshot);
}

Task<> Action::roll_back() {
  const model::Snapshot snapshot =
      co_await find_rollback_target(commons_.store, sandbox_, order_.snapshot.value());
  operation_.snapshot_id = snapshot.id;
  store::Changes changes;
  changes.require(snapshot);
  if (order_.stays_stopped) {
    co_await commons_.node.check(snapshot);  // What it replaces cannot be had back.
    co_await commit_dormant(SandboxState::stopped, snapshot.state, false, std::move(changes));
    co_await retire(sandbox_, SandboxState::restoring);
    co_return;
  }
  model::Sandbox target = sandbox_;
  target.saved = snapshot.state;
  target.placement = {};
  co_await run_as(std::move(target), order_.with_memory, std::move(changes));
}

Task<> Action::fork() {
  model::Node& node = commons_.node;
  const std::size_t count = order_.fork.value().count;
  const Consumption share = commons_.tenants.quotas().share_of_child(sandbox_);
  co_await commons_.tenants.quotas().foresee(sandbox_, operation_);
  while (claims_.size() < count) {
    Quotas::Claim claim = co_await commons_.tenants.quotas().claim(sandbox_.tenant, share);
    claims_.push_back(std::move(claim));
  }
  co_await take_start_turn(count);
  const std::vector<model::PreparedChild> prepared = co_await node.prepare_fork(sandbox_, count);
  if (std::ranges::all_of(prepared, [](const auto& child) { return child.problem.has_value(); }))
    throw prepared.front().problem->to_error();
  std::vector<model::Sandbox> children;
  co_await sys::on_failure(commit_children(prepared, children), discard(prepared));

  bool any_failed = false;
  for (model::ForkResult& result : operation_.children) {
    try {
      if (!result.sandbox_id) continue;
      const model::StartReport report = co_await node.wait_until_started(*result.sandbox_id, kUntilCancelled);
      if (report.failure) throw model::not_running(*result.sandbox_id, SandboxState::failed, report.failure);
    } catch (const Error& error) {
      if (error.detail("state") != "failed") continue;  // Its user has already done something else with it.
      result.problem = model::Problem::from(error);
      any_failed = true;
    }
  }
  if (!any_failed) co_return;
  store::Changes changes;
  changes.put(operation_);
  co_await commons_.operations.commit_if_possible(std::move(changes));
}

Task<> Action::commit_children(const std::vector<model::PreparedChild>& prepared,
                               std::vector<model::Sandbox>& children) {
  // As it is now, since its policy may have been tightened meanwhile.
  Roster::Locked locked = co_await reread();
  model::Sandbox& parent = locked.sandbox;
  store::Changes changes;
  for (const auto& [placement, problem] : prepared) {
    model::ForkResult& result = operation_.children.emplace_back(model::ForkResult{.problem = problem});
    if (!placement) continue;
    children.push_back(child_of(parent, *order_.fork, *placement));
    result.sandbox_id = children.back().id;
    changes.put(children.back());
  }
  std::map<std::string, SecretLoans::Receipts> receipts;
  for (const model::Sandbox& child : children) {
    SecretLoans::Receipts own = co_await commons_.loans.lend_again(child);
    receipts.emplace(child.id, std::move(own));
  }
  parent.activity.access = sys::now();
  co_await commit(parent, std::move(changes));
  claims_.resize(children.size());
  const std::uint64_t disk_bytes = commons_.tenants.quotas().share_of_child(sandbox_).disk_bytes;
  for (const model::Sandbox& child : children) {
    commons_.roster.note(child).receipts = std::move(receipts.at(child.id));
    commons_.roster.ledger_of(child.tenant).expect_disk(child.id, disk_bytes);
    claims_.pop_back();
    co_await commons_.node.activate(child);
  }
}

Task<> Action::discard(const std::vector<model::PreparedChild>& prepared) {
  for (const model::PreparedChild& child : prepared) {
    if (child.placement) co_await commons_.node.discard(child.placement->machine_id);
  }
}

Task<> Action::change_schedule() {
  Roster::Locked locked = co_await reread();
  locked.sandbox.schedule = order_.schedule;
  co_await commit(locked.sandbox);
}

}  // namespace paddock::control
