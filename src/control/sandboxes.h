#pragma once

#include <map>
#include <memory>

#include "control/secret_loans.h"
#include "control/settings.h"
#include "model/node.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// An operation as a client may see it.
struct OperationStatus {
  model::Operation operation;
  std::string progress;
  // How long the request waited for the guest alone.
  Duration guest_time{};
};

struct SandboxUpdate {
  std::optional<model::Metadata> metadata;
  std::optional<model::NetworkPolicy> network;
  std::optional<std::string> if_network_revision;
};
BOOST_DESCRIBE_STRUCT(SandboxUpdate, (), (metadata, network, if_network_revision))

std::string revision_of(const model::NetworkPolicy& policy);

struct SandboxPage {
  std::vector<model::Sandbox> sandboxes;
  bool more = false;
};

// The life of sandboxes. Each change is an operation: recorded before it is acknowledged, carried out in
// the background, and taken up again after a restart.
class Sandboxes {
 public:
  Sandboxes(Loop& loop, store::Store& store, model::Node& node, SecretLoans& loans, const Settings& settings);

  Task<> start();
  Task<> stop() { return tasks_.stop(); }

  // These wait a moment for the operation to finish, which it mostly does.
  Task<OperationStatus> create(const model::IdempotencyKey& key, model::SandboxRequest request);
  Task<OperationStatus> remove(const model::IdempotencyKey& key, const std::string& sandbox_id);
  // It is finished when this returns, and a new policy holds for connections that are open.
  Task<OperationStatus> update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                               SandboxUpdate update);

  Task<model::Sandbox> get(const std::string& tenant, const std::string& sandbox_id);
  // May end before `limit`, to bound its size.
  Task<SandboxPage> list(const std::string& tenant, store::SandboxPosition after, std::size_t limit);
  Task<OperationStatus> operation(const std::string& tenant, const std::string& operation_id);

 private:
  struct Running {
    model::Operation operation;
    Deadline tracked_at = Clock::now();
    Duration guest_time{};
    sys::Event finished;
  };

  Task<std::string> begin_create(const model::IdempotencyKey& key, model::Sandbox sandbox);
  Task<std::string> begin_remove(const model::IdempotencyKey& key, const std::string& sandbox_id);
  Task<std::string> apply_update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                 SandboxUpdate update);
  // Runs `begin` unless the key has been used before, and answers with the operation either way.
  Task<OperationStatus> once(const model::IdempotencyKey& key, Task<std::string> begin);
  std::shared_ptr<Running> track(const model::Operation& operation);
  Task<OperationStatus> answer(std::string tenant, std::string operation_id);
  Task<> finish_create(std::shared_ptr<Running> running, std::optional<model::Operation> recorded_result);
  Task<> restart_create(std::shared_ptr<Running> running, model::Sandbox sandbox);
  Task<> finish_remove(std::shared_ptr<Running> running, std::optional<model::Sandbox> sandbox);
  Task<> complete(Running& running, model::OperationState state, store::Changes changes);
  void untrack(Running& running, model::Operation result);
  Task<> record_failure(model::SandboxFailure failure);
  Task<> follow_failures();
  Task<> purge_periodically();
  Task<bool> commit_if_possible(store::Changes changes);
  Task<> commit_persistently(store::Changes changes);

  store::Store& store_;
  model::Node& node_;
  SecretLoans& loans_;
  const Settings& settings_;
  std::map<std::string, SecretLoans::Receipts> receipts_;  // By sandbox.
  sys::KeyedMutex
      key_locks_;          // Requests with one idempotency key take turns, so that only one launches a VM.
  sys::KeyedMutex locks_;  // Held from reading a sandbox's record to writing it.
  std::map<std::string, std::shared_ptr<Running>> running_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
