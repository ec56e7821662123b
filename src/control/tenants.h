#pragma once

#include "control/audit_trail.h"
#include "control/keys.h"
#include "control/quotas.h"
#include "control/throttle.h"

namespace paddock::control {

// Tenants as records, and what holds each to its limits.
class Tenants {
 public:
  explicit Tenants(Commons& commons);

  Task<> start();
  Task<> stop();

  // `limits` names those that differ from the operator's defaults, or from what the tenant has. Null lifts
  // one.
  Task<model::Tenant> create(std::string name, json::object limits);
  Task<model::Tenant> update(std::string name, json::object limits);
  // Throws while it owns anything but keys.
  Task<> remove(std::string name, Keys& keys);
  model::Tenant get(const std::string& name) const { return find(name).record; }
  // By name.
  std::vector<model::Tenant> list() const;
  model::TenantLimits limits_of(const std::string& tenant) const;

  // Every request with a key holds one of these, to the end of its stream. Throws if the tenant is over a
  // rate limit. An owner never is.
  Throttle::Ticket admit(const Caller& caller, bool manages_keys = false);
  Throttle& throttle_of(const std::string& tenant) { return *find(tenant).throttle; }

  // For a volume that is to be made. Keep the claim until that is recorded.
  Task<Quotas::Claim> require_storage(const std::string& tenant, std::uint64_t more_bytes);

  Quotas& quotas() { return quotas_; }
  AuditTrail& audit() { return audit_; }

 private:
  struct Account {
    model::Tenant record;
    std::shared_ptr<Throttle> throttle;
    std::weak_ptr<void> closing;  // While it is being deleted.
  };

  // Throws if there is none.
  const Account& find(const std::string& name) const;
  void remember(const model::Tenant& record);
  Task<> commit(const model::Tenant& record);
  Task<> require_empty(const std::string& name);

  Commons& commons_;
  std::map<std::string, Account> accounts_;
  sys::KeyedMutex locks_;
  Quotas quotas_;
  AuditTrail audit_;
};

}  // namespace paddock::control
