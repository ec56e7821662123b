#include "control/sandboxes.h"

#include "control/idempotency.h"
#include "model/limits.h"
#include "sys/crypto.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

using model::OperationState;
using model::SandboxState;

// SPACE's clients sleep this long after any poll that finds an operation unfinished.
constexpr Duration kAnswerPatience = 1s;
constexpr Duration kLockPatience = 30s;
constexpr Duration kRetryInterval = 1s;
constexpr Duration kPurgeInterval = 5s;
constexpr auto kOperationsKept = std::chrono::days(7);
constexpr std::size_t kListBatch = 100;
constexpr std::size_t kMaxPageBytes = 4 * kMiB;

model::Operation new_operation(model::OperationKind kind, const model::Sandbox& sandbox) {
  return {.id = sys::make_id("op_"),
          .tenant = sandbox.tenant,
          .kind = kind,
          .state = OperationState::running,
          .sandbox_id = sandbox.id,
          .error = std::nullopt,
          .created_at = sys::now(),
          .completed_at = std::nullopt};
}

model::Operation completed(model::Operation operation, OperationState state) {
  operation.state = state;
  operation.completed_at = sys::now();
  return operation;
}

model::Sandbox in_state(model::Sandbox sandbox, SandboxState state) {
  sandbox.state = state;
  sandbox.updated_at = sys::now();
  return sandbox;
}

}  // namespace

std::string revision_of(const model::NetworkPolicy& policy) {
  return sys::sha256_hex(sys::encode(policy)).substr(0, 32);
}

Sandboxes::Sandboxes(Loop& loop, store::Store& store, model::Node& node, SecretLoans& loans,
                     const Settings& settings)
    : store_(store), node_(node), loans_(loans), settings_(settings), tasks_(loop) {}

Task<> Sandboxes::start() {
  std::vector<model::Sandbox> sandboxes = co_await store_.all_sandboxes();
  for (const model::Sandbox& sandbox : sandboxes) {
    if (!model::takes_work(sandbox.state)) continue;
    receipts_[sandbox.id] = co_await loans_.lend_again(sandbox.tenant, sandbox.request.network);
  }
  co_await node_.recover(std::move(sandboxes));
  const std::vector<model::Operation> unfinished = co_await store_.unfinished_operations();
  for (const model::Operation& operation : unfinished) {
    std::optional<model::Sandbox> sandbox =
        co_await store_.find_sandbox(operation.tenant, operation.sandbox_id);
    if (operation.kind == model::OperationKind::delete_sandbox) {
      tasks_.spawn(finish_remove(track(operation), std::move(sandbox)));
    } else if (sandbox && sandbox->state == SandboxState::creating) {
      tasks_.spawn(restart_create(track(operation), std::move(*sandbox)));
    } else {
      tasks_.spawn(finish_create(track(operation), std::nullopt));
    }
  }
  tasks_.spawn(follow_failures());
  tasks_.spawn(purge_periodically());
}

Task<OperationStatus> Sandboxes::create(const model::IdempotencyKey& key, model::SandboxRequest request) {
  model::validate(request);
  model::validate(request.network, settings_.profiles);
  loans_.take_in(key.tenant, request.network, {});
  model::Sandbox sandbox;
  sandbox.size = model::resolve_size(request.resources, settings_.largest);
  sandbox.id = sys::make_id("sbx_");
  sandbox.tenant = key.tenant;
  sandbox.request = std::move(request);
  co_return co_await once(key, begin_create(key, std::move(sandbox)));
}

Task<OperationStatus> Sandboxes::once(const model::IdempotencyKey& key, Task<std::string> begin) {
  auto guard = co_await key_locks_.lock(fmt::format("{}\n{}\n{}", key.tenant, key.scope, key.key),
                                        after(kLockPatience));
  std::optional<std::string> operation_id = co_await earlier_result(store_, key);
  if (!operation_id) operation_id = co_await std::move(begin);
  guard.reset();
  co_return co_await answer(key.tenant, *operation_id);
}

Task<std::string> Sandboxes::begin_create(const model::IdempotencyKey& key, model::Sandbox sandbox) {
  const auto guard = co_await locks_.lock(sandbox.id, after(kLockPatience));
  const model::NetworkPolicy none;
  SecretLoans::Receipts receipts = co_await loans_.lend(sandbox.tenant, sandbox.request.network, none);
  sandbox.placement = co_await node_.launch(sandbox);
  sandbox.created_at = sandbox.updated_at = sys::now();
  const model::Operation operation = new_operation(model::OperationKind::create_sandbox, sandbox);

  // A VM from the pool is as good as running, so one commit, made while it wakes, records the end result.
  std::optional<model::Operation> recorded_result;
  if (sandbox.placement.from_pool) {
    recorded_result = completed(operation, OperationState::succeeded);
    sandbox.state = SandboxState::running;
  }
  store::Changes changes;
  changes.put(sandbox).put(recorded_result.value_or(operation)).remember(key, operation.id, sys::now());
  try {
    co_await store_.commit(std::move(changes), store::Durability::disk);
  } catch (const Error&) {
    tasks_.spawn(node_.destroy(sandbox));
    throw;
  }
  receipts_[sandbox.id] = std::move(receipts);
  tasks_.spawn(finish_create(track(operation), std::move(recorded_result)));
  co_return operation.id;
}

Task<> Sandboxes::restart_create(std::shared_ptr<Running> running, model::Sandbox sandbox) {
  auto guard = co_await locks_.lock(sandbox.id, kUntilCancelled);
  try {
    sandbox.placement = co_await node_.launch(sandbox);
  } catch (const Error& error) {
    sandbox.failure = {model::FailureReason::start_failed, error.what()};
  }
  store::Changes changes;
  changes.put(in_state(sandbox, sandbox.failure ? SandboxState::failed : SandboxState::creating));
  co_await commit_persistently(std::move(changes));
  guard.reset();
  co_await finish_create(std::move(running), std::nullopt);
}

Task<> Sandboxes::finish_create(std::shared_ptr<Running> running,
                                std::optional<model::Operation> recorded_result) {
  model::Operation& operation = running->operation;
  std::optional<model::StartReport> report;
  try {
    report = co_await node_.wait_until_started(operation.sandbox_id, kUntilCancelled);
    running->guest_time = std::max<Duration>(
        report->identity_answered - std::max(report->identity_sent, running->tracked_at), 0s);
  } catch (const Error& error) {
    operation.error = error.what();
  }
  if (report && report->failure) operation.error = report->failure->message;
  if (!operation.error && recorded_result) {
    untrack(*running, *recorded_result);
    co_return;
  }

  const auto guard = co_await locks_.lock(operation.sandbox_id, kUntilCancelled);
  std::optional<model::Sandbox> sandbox =
      co_await store_.find_sandbox(operation.tenant, operation.sandbox_id);
  store::Changes changes;
  OperationState outcome = operation.error ? OperationState::failed : OperationState::succeeded;
  if (!sandbox || sandbox->state == SandboxState::deleting) {
    outcome = OperationState::canceled;
    operation.error.reset();
  } else if (report && sandbox->state == SandboxState::creating) {
    sandbox->placement = report->placement;
    sandbox->failure = report->failure;
    changes.put(in_state(*sandbox, report->failure ? SandboxState::failed : SandboxState::running));
  } else if (!report && sandbox->failure) {
    operation.error = sandbox->failure->message;
  }
  co_await complete(*running, outcome, std::move(changes));
}

Task<OperationStatus> Sandboxes::update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                        SandboxUpdate update) {
  if (update.metadata) model::validate_metadata(*update.metadata);
  if (update.network) model::validate(*update.network, settings_.profiles);
  return once(key, apply_update(key, sandbox_id, std::move(update)));
}

Task<std::string> Sandboxes::apply_update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                          SandboxUpdate update) {
  const auto guard = co_await locks_.lock(sandbox_id, after(kLockPatience));
  model::Sandbox sandbox = co_await get(key.tenant, sandbox_id);
  if (!model::takes_work(sandbox.state)) throw model::not_running(sandbox_id, sandbox.state, sandbox.failure);
  model::NetworkPolicy& network = sandbox.request.network;
  if (update.if_network_revision && *update.if_network_revision != revision_of(network))
    throw Error(ErrorKind::failed_precondition, "the network policy has changed since it was read")
        .with("reason", "policy_changed");
  if (update.metadata) sandbox.request.metadata = std::move(*update.metadata);
  SecretLoans::Receipts receipts;
  if (update.network) {
    loans_.take_in(sandbox.tenant, *update.network, network);
    receipts = co_await loans_.lend(sandbox.tenant, *update.network, network);
    network = *update.network;
  }
  // Recorded first. Gateways end with the server, so after a crash the new policy is the only one.
  const model::Operation operation = new_operation(model::OperationKind::update_sandbox, sandbox);
  store::Changes changes;
  changes.put(in_state(sandbox, sandbox.state))
      .put(completed(operation, OperationState::succeeded))
      .remember(key, operation.id, sys::now());
  co_await store_.commit(std::move(changes), store::Durability::disk);
  if (update.network) {
    co_await node_.set_network(sandbox_id, network);
    co_await node_.settle_egress(sandbox.tenant);
    receipts_[sandbox_id] = std::move(receipts);
  }
  co_return operation.id;
}

Task<OperationStatus> Sandboxes::remove(const model::IdempotencyKey& key, const std::string& sandbox_id) {
  return once(key, begin_remove(key, sandbox_id));
}

Task<std::string> Sandboxes::begin_remove(const model::IdempotencyKey& key, const std::string& sandbox_id) {
  const auto guard = co_await locks_.lock(sandbox_id, after(kLockPatience));
  const model::Sandbox sandbox = co_await get(key.tenant, sandbox_id);
  const model::Operation operation = new_operation(model::OperationKind::delete_sandbox, sandbox);
  store::Changes changes;
  changes.put(in_state(sandbox, SandboxState::deleting))
      .put(operation)
      .remember(key, operation.id, sys::now());
  const bool recorded = co_await commit_if_possible(changes);
  if (!recorded) {  // With the disk full, only the deletion itself can make room for its record.
    co_await node_.destroy(sandbox);
    co_await store_.commit(std::move(changes), store::Durability::disk);
  }
  tasks_.spawn(finish_remove(track(operation), sandbox));
  co_return operation.id;
}

Task<> Sandboxes::finish_remove(std::shared_ptr<Running> running, std::optional<model::Sandbox> sandbox) {
  store::Changes changes;
  while (sandbox) {
    try {
      co_await node_.destroy(*sandbox);
      changes.remove(*sandbox);
      break;
    } catch (const std::exception& error) {
      log::error("cannot delete sandbox {} yet: {}", sandbox->id, error.what());
    }
    co_await sys::sleep_until(after(kRetryInterval));
  }
  const auto guard = co_await locks_.lock(running->operation.sandbox_id, kUntilCancelled);
  receipts_.erase(running->operation.sandbox_id);
  co_await complete(*running, OperationState::succeeded, std::move(changes));
}

std::shared_ptr<Sandboxes::Running> Sandboxes::track(const model::Operation& operation) {
  auto running = std::make_shared<Running>();
  running->operation = operation;
  return running_[operation.id] = running;
}

void Sandboxes::untrack(Running& running, model::Operation result) {
  running.operation = std::move(result);
  running.finished.notify();
  running_.erase(running.operation.id);
}

Task<> Sandboxes::complete(Running& running, OperationState state, store::Changes changes) {
  model::Operation result = completed(running.operation, state);
  changes.put(result);
  co_await commit_persistently(std::move(changes));
  untrack(running, std::move(result));
}

Task<OperationStatus> Sandboxes::answer(std::string tenant, std::string operation_id) {
  if (const auto found = running_.find(operation_id); found != running_.end()) {
    const std::shared_ptr<Running> running = found->second;
    const bool finished = co_await running->finished.wait(after(kAnswerPatience));
    if (finished) co_return OperationStatus{running->operation, "", running->guest_time};
  }
  co_return co_await operation(tenant, operation_id);
}

Task<OperationStatus> Sandboxes::operation(const std::string& tenant, const std::string& operation_id) {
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

Task<model::Sandbox> Sandboxes::get(const std::string& tenant, const std::string& sandbox_id) {
  std::optional<model::Sandbox> sandbox = co_await store_.find_sandbox(tenant, sandbox_id);
  if (!sandbox) throw Error(ErrorKind::not_found, "there is no sandbox {}", sandbox_id);
  co_return std::move(*sandbox);
}

Task<SandboxPage> Sandboxes::list(const std::string& tenant, store::SandboxPosition after,
                                  std::size_t limit) {
  SandboxPage page;
  for (std::size_t bytes = 0;;) {
    const std::size_t wanted = std::min(limit + 1 - page.sandboxes.size(), kListBatch + 1);
    std::vector<model::Sandbox> batch =
        co_await store_.list_sandboxes(tenant, after, static_cast<std::int64_t>(wanted));
    for (model::Sandbox& sandbox : batch) {
      page.more = page.sandboxes.size() == limit || bytes > kMaxPageBytes;
      if (page.more) co_return page;
      after = {sandbox.created_at, sandbox.id};
      // No listing shows these, and they can be large.
      sandbox.request.env.clear();
      sandbox.request.network = {};
      bytes += sys::encode(sandbox.request).size();
      page.sandboxes.push_back(std::move(sandbox));
    }
    if (batch.size() < wanted) co_return page;
  }
}

Task<> Sandboxes::follow_failures() {
  for (;;) tasks_.spawn(record_failure(co_await node_.next_failure()));
}

Task<> Sandboxes::record_failure(model::SandboxFailure failure) {
  for (bool recorded = false; !recorded;) {
    auto guard = co_await locks_.lock(failure.sandbox_id, kUntilCancelled);
    std::optional<model::Sandbox> sandbox = co_await store_.find_sandbox(failure.tenant, failure.sandbox_id);
    if (!sandbox || sandbox->state == SandboxState::deleting) co_return;
    receipts_.erase(failure.sandbox_id);
    sandbox->failure = failure.failure;
    store::Changes changes;
    changes.put(in_state(*sandbox, SandboxState::failed));
    recorded = co_await commit_if_possible(std::move(changes));
    guard.reset();  // A delete may be what frees the disk.
    if (!recorded) co_await sys::sleep_until(after(kRetryInterval));
  }
}

Task<> Sandboxes::purge_periodically() {
  for (;;) {
    co_await sys::sleep_until(after(kPurgeInterval));
    store::Changes changes;
    changes.purge(sys::now(), sys::now() - kOperationsKept);
    co_await commit_persistently(std::move(changes));
  }
}

Task<bool> Sandboxes::commit_if_possible(store::Changes changes) {
  try {
    co_await store_.commit(std::move(changes), store::Durability::disk);
    co_return true;
  } catch (const Error& error) {
    log::error("cannot record a change yet: {}", error.what());
  }
  co_return false;
}

// For what has already happened, and must be recorded however long the disk stays full.
Task<> Sandboxes::commit_persistently(store::Changes changes) {
  for (;;) {
    const bool committed = co_await commit_if_possible(changes);
    if (committed) co_return;
    co_await sys::sleep_until(after(kRetryInterval));
  }
}

}  // namespace paddock::control
