#pragma once

#include "control/commons.h"

namespace paddock::control {

struct SandboxUpdate {
  std::optional<model::Metadata> metadata;
  std::optional<model::NetworkPolicy> network;
  std::optional<std::string> if_network_revision;
  std::optional<model::IdlePolicy> idle;
  std::optional<model::Resources> resources;
};
BOOST_DESCRIBE_STRUCT(SandboxUpdate, (), (metadata, network, if_network_revision, idle, resources))

std::string revision_of(const model::NetworkPolicy& policy);

struct NewTimeout {
  std::int64_t timeout_ms = 0;
  std::optional<Time> expires_at;
};
BOOST_DESCRIBE_STRUCT(NewTimeout, (), (timeout_ms, expires_at))

struct Renewal {
  // How long from now its lease is to last. One that has none is given one, which does what its idle timeout
  // would, or else suspends it.
  std::optional<std::int64_t> lease_ms;
  bool only_extends = false;                // Then having none is longer than any.
  std::optional<std::string> token_holder;  // One more.
  std::optional<std::optional<std::int64_t>> retention_ms;
};

// Changes sandboxes' settings. It does not wait in their queues, since a tighter policy must hold at once.
class Updates {
 public:
  explicit Updates(Commons& commons) : commons_(commons) {}

  // It is finished when this returns, and a new policy holds for connections that are open.
  Task<OperationStatus> update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                               SandboxUpdate update);
  // Also restarts the idle clock. With a lease, that ends so long from now instead.
  Task<NewTimeout> set_timeout(const model::IdempotencyKey& key, const std::string& sandbox_id,
                               std::int64_t timeout_ms);
  // Returns the record.
  Task<model::Sandbox> renew(const std::string& tenant, const std::string& sandbox_id, Renewal renewal);

 private:
  Task<std::string> apply_update(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                 SandboxUpdate update);
  Task<std::string> apply_timeout(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                  std::int64_t timeout_ms);

  Commons& commons_;
};

}  // namespace paddock::control
