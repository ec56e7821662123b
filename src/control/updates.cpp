#include "control/updates.h"

#include "model/limits.h"
#include "sys/crypto.h"

namespace paddock::control {
namespace {

using model::OperationKind;
using model::OperationState;
using model::SandboxState;

constexpr std::size_t kMaxTokenHolders = 16;

// Returns whether that changed anything.
bool set_lease(model::IdlePolicy& idle, std::int64_t length_ms, bool only_extends) {
  const Time end = sys::now() + length_ms * 1ms;
  if (only_extends && (!idle.lease || idle.lease->ends_at.value_or(end) >= end)) return false;
  const model::IdleStage* timeout = idle.as_timeout();
  if (!idle.lease)
    idle.lease = {length_ms, timeout != nullptr ? timeout->action : model::IdleAction::suspend};
  idle.lease->ends_at = end;
  return true;
}

void require_changeable(const model::Sandbox& sandbox) {
  if (sandbox.state == SandboxState::deleting)
    throw model::not_running(sandbox.id, sandbox.state, std::nullopt);
}

// A VM cannot grow, but it can be held below its size.
void resize(model::Sandbox& sandbox, SandboxState shown, const model::Resources& asked,
            const model::Size& largest) {
  if (asked.disk_mib)
    throw Error(ErrorKind::invalid, "a sandbox's disk cannot change its size")
        .with("field", "resources.disk_mib");
  const model::Size valid = model::resolve_size(asked, largest);
  if (asked.vcpu) sandbox.request.resources.vcpu = sandbox.size.cpus = valid.cpus;
  if (asked.memory_mib) sandbox.request.resources.memory_mib = sandbox.size.memory_mib = valid.memory_mib;

  const model::Size& booted = sandbox.placement.origin.size;
  const bool grows =
      (asked.vcpu && valid.cpus > booted.cpus) || (asked.memory_mib && valid.memory_mib > booted.memory_mib);
  if (grows && shown != SandboxState::stopped && shown != SandboxState::failed) {
    throw Error(ErrorKind::failed_precondition,
                "the sandbox booted with {} vCPUs and {} MiB, and can have more only while it is stopped",
                booted.cpus, booted.memory_mib);
  }
}

}  // namespace

std::string revision_of(const model::NetworkPolicy& policy) {
  return sys::sha256_hex(sys::encode(policy)).substr(0, 32);
}

Task<OperationStatus> Updates::update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                      SandboxUpdate update) {
  if (update.metadata) model::validate_metadata(*update.metadata);
  if (update.network) model::validate(*update.network, commons_.settings.profiles);
  if (update.idle) model::validate(*update.idle);
  return commons_.operations.answer_once(key, apply_update(key, sandbox_id, std::move(update)));
}

Task<std::string> Updates::apply_update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                        SandboxUpdate update) {
  Roster::Locked locked = co_await commons_.roster.lock(key.tenant, sandbox_id, after(kLockPatience));
  model::Sandbox& sandbox = locked.sandbox;
  require_changeable(sandbox);
  model::NetworkPolicy& network = sandbox.request.network;
  if (update.if_network_revision && *update.if_network_revision != revision_of(network))
    throw Error(ErrorKind::failed_precondition, "the network policy has changed since it was read")
        .with("reason", "policy_changed");

  if (update.metadata) sandbox.request.metadata = std::move(*update.metadata);
  const std::shared_ptr<Presence> presence = commons_.roster.find(key.tenant, sandbox_id);
  const std::uint32_t memory_before = sandbox.size.memory_mib;
  if (update.resources)
    resize(sandbox, presence->shown_state(), *update.resources, commons_.settings.largest);
  if (sandbox.size.memory_mib > memory_before)
    commons_.tenants.quotas().require_size(key.tenant, sandbox.size);
  if (update.idle) {
    sandbox.request.idle = std::move(*update.idle);
    sandbox.activity = model::Activity::at(sys::now());
  }
  SecretLoans::Receipts receipts;
  if (update.network) {
    commons_.loans.take_in(sandbox.tenant, *update.network, network);
    const model::NetworkPolicy before = std::exchange(network, *update.network);
    receipts = co_await commons_.loans.lend(sandbox, before);
  }

  // Recorded first. Gateways end with the server, so after a crash the new policy is the only one.
  model::Operation operation = new_operation(OperationKind::update_sandbox, sandbox.tenant, sandbox_id);
  operation.resulting_state = sandbox.state;
  store::Changes changes;
  mark_ended(operation, OperationState::succeeded, changes);
  changes.put(operation).remember(key, operation.id, sys::now());
  co_await commons_.roster.commit(sandbox, std::move(changes));
  commons_.operations.announce(sandbox_id);
  if (update.network || update.resources) co_await commons_.node.update(sandbox);
  if (update.network) {
    co_await commons_.node.settle_egress(sandbox.tenant);
    if (model::has_vm(sandbox.state)) presence->receipts = std::move(receipts);
  }
  co_return operation.id;
}

Task<NewTimeout> Updates::set_timeout(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                      std::int64_t timeout_ms) {
  const std::string answer =
      co_await commons_.operations.once(key, apply_timeout(key, sandbox_id, timeout_ms));
  co_return sys::decode<NewTimeout>(answer);
}

Task<std::string> Updates::apply_timeout(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                         std::int64_t timeout_ms) {
  Roster::Locked locked = co_await commons_.roster.lock(key.tenant, sandbox_id, after(kLockPatience));
  model::Sandbox& sandbox = locked.sandbox;
  require_changeable(sandbox);
  model::IdlePolicy& idle = sandbox.request.idle;
  if (idle.lease) {
    idle.lease->ends_at = sys::now() + timeout_ms * 1ms;
  } else if (idle.as_timeout() != nullptr) {
    idle.stages[0].after_ms = timeout_ms;
  } else {
    throw Error(ErrorKind::failed_precondition,
                "the sandbox's idle policy is more than a timeout, or is off (update its `auto_lifecycle`)");
  }
  model::validate(idle);
  sandbox.activity.access = sys::now();
  const std::string answer =
      sys::encode(NewTimeout{timeout_ms, model::next_end(idle, sandbox.activity, sandbox.state)});
  store::Changes changes;
  changes.remember(key, answer, sys::now());
  co_await commons_.roster.commit(sandbox, std::move(changes));
  co_return answer;
}

Task<model::Sandbox> Updates::renew(const std::string& tenant, const std::string& sandbox_id,
                                    Renewal renewal) {
  Roster::Locked locked = co_await commons_.roster.lock(tenant, sandbox_id, after(kLockPatience));
  model::Sandbox& sandbox = locked.sandbox;
  require_changeable(sandbox);
  bool changed = renewal.lease_ms && set_lease(sandbox.request.idle, *renewal.lease_ms, renewal.only_extends);
  std::vector<std::string>& holders = sandbox.request.token_holders;
  if (renewal.token_holder && std::ranges::count(holders, *renewal.token_holder) == 0) {
    if (holders.size() == kMaxTokenHolders) holders.erase(holders.begin());
    holders.push_back(*renewal.token_holder);
    changed = true;
  }
  if (renewal.retention_ms) sandbox.request.idle.retention_ms = *renewal.retention_ms;
  store::Changes changes;
  if (changed || renewal.retention_ms) co_await commons_.roster.commit(sandbox, std::move(changes));
  co_return std::move(sandbox);
}

}  // namespace paddock::control
