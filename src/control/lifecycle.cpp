#include "control/lifecycle.h"

#include "control/action.h"
#include "control/snapshots.h"
#include "model/limits.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

using model::Cause;
using model::OperationKind;
using model::SandboxState;

constexpr std::size_t kMaxQueuedActions = 64;
constexpr Duration kWakePatience = 20s;

bool takes_work(SandboxState state) {
  return state == SandboxState::creating || state == SandboxState::running;
}

// Where its queue leads, if all goes well.
SandboxState destination_of(const Presence& presence) {
  SandboxState state = presence.state == SandboxState::creating ? SandboxState::running : presence.state;
  for (const auto& running : presence.queue) {
    const model::Order order = running->operation.order.value_or(model::Order());
    const auto transition = model::transition_of(running->operation.kind, state, order.with_memory);
    if (transition) state = order.stays_stopped ? SandboxState::stopped : transition->to;
  }
  return state;
}

bool still_has_its_cause(const Presence& presence, const model::Operation& operation) {
  if (operation.cause == Cause::schedule) return presence.schedule && presence.state == SandboxState::running;
  // A stop that came between must not be undone by a mere access.
  if (operation.cause == Cause::access) return presence.state != SandboxState::stopped;
  if (operation.cause == Cause::expiry) return lease_has_ended(presence);
  if (operation.cause != Cause::idle) return true;
  const std::optional<model::IdleAction> due = due_action(presence);
  return due && operation_for(*due) == operation.kind;
}

Error impossible(const model::Sandbox& sandbox, OperationKind kind) {
  const Error cause = model::not_running(sandbox.id, sandbox.state, sandbox.failure);
  model::Problem problem = model::Problem::from(cause);
  problem.message = fmt::format("cannot {}: {}", model::verb_of(kind), cause.what());
  return problem.to_error();
}

bool may_leave_garbage(OperationKind kind) {
  using enum OperationKind;
  constexpr std::array kKinds{suspend_sandbox, checkpoint_sandbox, rollback_sandbox, stop_sandbox,
                              kill_sandbox};
  return std::ranges::find(kKinds, kind) != kKinds.end();
}

}  // namespace

std::optional<model::IdleAction> due_action(const Presence& presence) {
  if (presence.streams > 0 && presence.state == SandboxState::running) return std::nullopt;
  const Time now = sys::now();
  const auto due = model::next_stage(presence.idle, presence.activity, presence.state, now);
  return due && due->at <= now ? std::optional(due->stage.action) : std::nullopt;
}

bool lease_has_ended(const Presence& presence) {
  return model::lease_end(presence.idle, presence.state).value_or(Time::max()) <= sys::now();
}

OperationKind operation_for(model::IdleAction action) {
  if (action == model::IdleAction::pause) return OperationKind::pause_sandbox;
  if (action == model::IdleAction::suspend) return OperationKind::suspend_sandbox;
  return action == model::IdleAction::stop ? OperationKind::stop_sandbox : OperationKind::delete_sandbox;
}

Task<> Lifecycle::take_up(model::Operation operation) {
  store::Changes changes;
  mark_queued(operation, changes);
  changes.put(operation);
  co_await commons_.operations.commit_if_possible(std::move(changes), store::Durability::process);
  try {
    enqueue(operation);
  } catch (const Error&) {  // Its sandbox has gone, and a full disk kept that from being noted here.
    const std::shared_ptr<Running> running = commons_.operations.track(operation);
    tasks_.spawn(end(running, model::OperationState::canceled));
  }
}

Task<OperationStatus> Lifecycle::request(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                         OperationKind kind, model::Order order) {
  return commons_.operations.answer_once(key, begin_request(key, sandbox_id, kind, std::move(order)));
}

Task<std::string> Lifecycle::begin_request(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                           OperationKind kind, model::Order order) {
  const Roster::Locked locked = co_await commons_.roster.lock(key.tenant, sandbox_id, after(kLockPatience));
  co_await check_order(locked.sandbox, order);
  model::Operation operation = new_operation(kind, key.tenant, sandbox_id);
  operation.order = std::move(order);
  store::Changes changes;
  changes.remember(key, operation.id, sys::now());
  co_await record(locked.sandbox, operation, std::move(changes));
  co_return operation.id;
}

Task<> Lifecycle::check_order(const model::Sandbox& sandbox, model::Order& order) {
  model::validate(order);
  if (!order.fork) co_return;
  model::ForkOrder& fork = *order.fork;
  model::SandboxRequest child = sandbox.request;
  child.name = fork.name;
  for (const auto& [name, value] : fork.env) child.env[name] = value;
  child.metadata = fork.metadata.value_or(child.metadata);
  child.idle = fork.idle.value_or(child.idle);
  model::validate(child);
  if (!fork.network) co_return;
  model::validate(*fork.network, commons_.settings.profiles);
  commons_.loans.take_in(sandbox.tenant, *fork.network, sandbox.request.network);
  co_await commons_.loans.lend(sandbox.tenant, *fork.network, sandbox.request.network);
}

Task<std::shared_ptr<Operations::Running>> Lifecycle::submit(const Presence& presence, OperationKind kind,
                                                             Cause cause, model::Order order) {
  const Roster::Locked locked =
      co_await commons_.roster.lock(presence.tenant, presence.id, after(kLockPatience));
  // Many requests may have found it asleep at once.
  if (cause == Cause::access && !presence.queue.empty() && presence.queue.back()->operation.kind == kind)
    co_return presence.queue.back();
  model::Operation operation = new_operation(kind, presence.tenant, presence.id, cause);
  operation.order = std::move(order);
  store::Changes changes;
  co_return co_await record(locked.sandbox, std::move(operation), std::move(changes));
}

Task<std::shared_ptr<Operations::Running>> Lifecycle::record(const model::Sandbox& sandbox,
                                                             model::Operation operation,
                                                             store::Changes changes) {
  const std::shared_ptr<Presence> presence = commons_.roster.find(sandbox.tenant, sandbox.id);
  if (presence->queue.size() >= kMaxQueuedActions)
    throw Error(ErrorKind::rate_limited, "sandbox {} already has {} actions waiting", sandbox.id,
                kMaxQueuedActions);
  // So that the client is refused at once. A schedule has none, and its failed operation is the only word.
  if (presence->queue.empty() && operation.cause != Cause::schedule)
    co_await commons_.tenants.quotas().foresee(sandbox, operation);
  mark_queued(operation, changes);
  if (presence->queue.empty() && sandbox.state != SandboxState::creating) mark_running(operation, changes);
  changes.put(operation);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  co_return enqueue(operation);
}

std::shared_ptr<Operations::Running> Lifecycle::enqueue(const model::Operation& operation) {
  const std::shared_ptr<Presence> presence = commons_.roster.find(operation.tenant, operation.sandbox_id);
  presence->queue.push_back(commons_.operations.track(operation));
  if (presence->queue.size() == 1) tasks_.spawn(work_off(presence));
  return presence->queue.back();
}

Task<> Lifecycle::end(std::shared_ptr<Running> running, model::OperationState state) {
  co_await commons_.operations.complete(*running, state);
}

Task<> Lifecycle::work_off(std::shared_ptr<Presence> presence) {
  while (!presence->queue.empty()) {
    const std::shared_ptr<Running> running = presence->queue.front();
    std::optional<model::Operation> result;
    try {
      result = co_await carry_out(*presence, running->operation);
    } catch (const std::exception& error) {
      if (presence->state != SandboxState::deleting) running->operation.problem = model::Problem::from(error);
    }
    const std::optional<model::Problem>& problem = running->operation.problem;
    if (problem) {
      log::warning("{} of sandbox {} failed: {}", model::verb_of(running->operation.kind), presence->id,
                   problem->message);
    }
    presence->transition.reset();
    if (result) {
      commons_.operations.untrack(*running, std::move(*result));
    } else {
      const auto state = problem ? model::OperationState::failed : model::OperationState::canceled;
      store::Changes nothing_else;
      const bool recorded =
          co_await commons_.operations.try_complete(*running, state, std::move(nothing_else));
      // With the disk full, what comes next in the queue may be what makes room.
      if (!recorded) tasks_.spawn(end(running, state));
    }
    if (may_leave_garbage(running->operation.kind)) commons_.housekeeping.collect_soon();
    presence->queue.pop_front();
    presence->changed.notify();
  }
}

Task<std::optional<model::Operation>> Lifecycle::carry_out(Presence& presence, model::Operation& operation) {
  while (presence.state == SandboxState::creating) co_await presence.changed.wait(kUntilCancelled);
  if (operation.state == model::OperationState::queued) {
    store::Changes changes;
    mark_running(operation, changes);
    changes.put(operation);
    co_await commons_.operations.commit_if_possible(std::move(changes), store::Durability::process);
    commons_.operations.announce(presence.id);
  }
  model::Sandbox sandbox = co_await commons_.roster.read(presence.tenant, presence.id);

  // No wait comes between this check and the transition, which holds back new work.
  if (sandbox.state == SandboxState::deleting || !still_has_its_cause(presence, operation))
    co_return std::nullopt;
  const auto transition =
      model::transition_of(operation.kind, sandbox.state, operation.order.value().with_memory);
  if (!transition) throw impossible(sandbox, operation.kind);
  if (transition->through != sandbox.state) presence.transition = transition->through;
  Action action(commons_, operation, std::move(sandbox), *transition);
  co_return co_await action.perform();
}

Task<> Lifecycle::admit(const std::shared_ptr<Presence>& presence, Use use) {
  const SandboxState state = presence->shown_state();
  const SandboxState destination = destination_of(*presence);
  const model::IdlePolicy& idle = presence->idle;
  const bool wakes =
      use != Use::follow_up && (idle.wake_on_access || (use == Use::command && idle.wake_on_command));
  if (takes_work(state) || destination == SandboxState::running) {
    presence->touch(use);
  } else if (wakes && (destination == SandboxState::paused || destination == SandboxState::suspended)) {
    presence->touch(use);
    model::Order order;
    co_await submit(*presence, OperationKind::wake_sandbox, Cause::access, std::move(order));
  } else {
    const model::Sandbox sandbox = co_await commons_.roster.read(presence->tenant, presence->id);
    throw model::not_running(presence->id, state, sandbox.failure);
  }
}

Task<std::shared_ptr<model::Guest>> Lifecycle::reach(const std::shared_ptr<Presence>& presence, Use use) {
  for (const Deadline deadline = after(kWakePatience);;) {
    co_await admit(presence, use);
    if (takes_work(presence->shown_state())) co_return co_await commons_.node.guest(presence->id);
    if (presence->queue.empty()) continue;
    const std::shared_ptr<Running> first = presence->queue.front();
    const bool changed = co_await presence->changed.wait(deadline);
    if (!changed) throw Error(ErrorKind::not_ready, "sandbox {} is still waking", presence->id);
    const model::Operation& operation = first->operation;
    if (operation.kind == OperationKind::wake_sandbox && operation.problem)
      throw operation.problem->to_error();
  }
}

}  // namespace paddock::control
