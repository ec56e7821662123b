#include "control/operations.h"

#include "control/idempotency.h"
#include "control/roster.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

// SPACE's clients sleep this long after any poll that finds an operation unfinished.
constexpr Duration kAnswerPatience = 1s;

void add_event(model::Operation& operation, std::string_view step, store::Changes& changes) {
  json::object details{{"kind", sys::name_of(operation.kind)}, {"cause", sys::name_of(operation.cause)}};
  if (operation.state == model::OperationState::succeeded) {
    const bool is_deleted = operation.resulting_state == model::SandboxState::deleting;
    details["state"] = is_deleted ? "deleted" : sys::name_of(operation.resulting_state);
  }
  if (operation.problem) details["message"] = operation.problem->message;
  changes.add(operation.tenant, operation.sandbox_id,
              model::Event{.operation_id = operation.id,
                           .sequence = ++operation.events,
                           .type = fmt::format("operation.{}", step),
                           .details = std::move(details),
                           .created_at = sys::now(),
                           .ends_operation = operation.completed_at.has_value()});
}

}  // namespace

model::Operation new_operation(model::OperationKind kind, const std::string& tenant,
                               const std::string& sandbox_id, model::Cause cause) {
  return {.id = sys::make_id("op_"),
          .tenant = tenant,
          .kind = kind,
          .sandbox_id = sandbox_id,
          .cause = cause,
          .created_at = sys::now()};
}

void mark_queued(model::Operation& operation, store::Changes& changes) {
  operation.state = model::OperationState::queued;
  add_event(operation, operation.events == 0 ? "created" : "requeued", changes);
}

void mark_running(model::Operation& operation, store::Changes& changes) {
  if (operation.events == 0) mark_queued(operation, changes);
  operation.state = model::OperationState::running;
  operation.started_at = sys::now();
  add_event(operation, "claimed", changes);
}

void mark_ended(model::Operation& operation, model::OperationState state, store::Changes& changes) {
  if (operation.events == 0) mark_running(operation, changes);
  operation.state = state;
  operation.completed_at = sys::now();
  operation.order.reset();
  add_event(operation, state == model::OperationState::succeeded ? "completed" : sys::name_of(state),
            changes);
}

Task<std::string> Operations::once(const model::IdempotencyKey& key, Task<std::string> begin) {
  if (key.key.empty()) co_return co_await std::move(begin);
  const auto guard = co_await key_locks_.lock(fmt::format("{}\n{}\n{}", key.tenant, key.scope, key.key),
                                              after(kLockPatience));
  const std::optional<std::string> earlier = co_await earlier_result(store_, key);
  if (earlier) co_return *earlier;
  co_return co_await std::move(begin);
}

Task<OperationStatus> Operations::answer_once(const model::IdempotencyKey& key, Task<std::string> begin) {
  const std::string operation_id = co_await once(key, std::move(begin));
  co_return co_await wait(key.tenant, operation_id, after(kAnswerPatience));
}

Task<OperationStatus> Operations::wait(const std::string& tenant, const std::string& operation_id,
                                       Deadline deadline) {
  if (const auto found = running_.find(operation_id);
      found != running_.end() && found->second->operation.tenant == tenant) {
    const std::shared_ptr<Running> running = found->second;
    const bool finished = co_await running->finished.wait(deadline);
    if (finished) co_return OperationStatus{running->operation, "", running->guest_time};
  }
  co_return co_await get(tenant, operation_id);
}

Task<OperationStatus> Operations::get(const std::string& tenant, const std::string& operation_id) {
  OperationStatus status;
  if (const auto found = running_.find(operation_id);
      found != running_.end() && found->second->operation.tenant == tenant) {
    status.operation = found->second->operation;
    status.progress = co_await node_.progress(status.operation.sandbox_id);
    co_return status;
  }
  const std::optional<model::Operation> stored = co_await store_.find_operation(tenant, operation_id);
  if (!stored) throw Error(ErrorKind::not_found, "there is no operation {}", operation_id);
  status.operation = *stored;
  co_return status;
}

std::shared_ptr<Operations::Running> Operations::track(const model::Operation& operation) {
  auto running = std::make_shared<Running>();
  running->operation = operation;
  announce(operation.sandbox_id);
  return running_[operation.id] = running;
}

void Operations::untrack(Running& running, model::Operation result) {
  running.operation = std::move(result);
  running.is_finished = true;
  running.finished.notify();
  announce(running.operation.sandbox_id);
  running_.erase(running.operation.id);
}

Task<bool> Operations::try_complete(Running& running, model::OperationState state, store::Changes changes) {
  model::Operation result = running.operation;
  changes.retract_end(result);
  mark_ended(result, state, changes);
  changes.put(result);
  const bool committed = co_await commit_if_possible(std::move(changes));
  if (committed) untrack(running, std::move(result));
  co_return committed;
}

Task<> Operations::complete(Running& running, model::OperationState state, store::Changes changes) {
  for (;;) {
    const bool completed = co_await try_complete(running, state, changes);
    if (completed) co_return;
    co_await sys::sleep_until(after(kRetryInterval));
  }
}

Task<std::vector<model::Event>> Operations::events(store::EventQuery query, Deadline deadline) {
  const auto entry = listeners_.try_emplace(query.sandbox_id).first;
  Listeners& listeners = entry->second;
  ++listeners.count;
  const std::shared_ptr<void> until_done(nullptr, [this, entry](void*) {
    if (--entry->second.count == 0) listeners_.erase(entry);
  });
  for (bool in_time = true;;) {
    const std::uint64_t announcements = listeners.announcements;
    std::vector<model::Event> found = co_await store_.list_events(query);
    const auto is_early = [this](const model::Event& event) {
      return event.ends_operation && running_.contains(event.operation_id.value());
    };
    found.erase(std::ranges::find_if(found, is_early), found.end());
    if (!found.empty() || !in_time) co_return found;
    if (listeners.announcements == announcements) in_time = co_await listeners.announced.wait(deadline);
  }
}

void Operations::announce(const std::string& sandbox_id) {
  const auto listeners = listeners_.find(sandbox_id);
  if (listeners == listeners_.end()) return;
  ++listeners->second.announcements;
  listeners->second.announced.notify();
}

Task<bool> Operations::commit_if_possible(store::Changes changes, store::Durability durability) {
  try {
    co_await store_.commit(std::move(changes), durability);
    co_return true;
  } catch (const Error& error) {
    log::error("cannot record a change yet: {}", error.what());
  }
  co_return false;
}

Task<> Operations::commit_persistently(store::Changes changes) {
  for (;;) {
    const bool committed = co_await commit_if_possible(changes);
    if (committed) co_return;
    co_await sys::sleep_until(after(kRetryInterval));
  }
}

}  // namespace paddock::control
