#pragma once

#include "control/ledger.h"
#include "model/operation.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

struct Commons;

// Holds tenants to their quotas. Whatever adds to a tenant's use claims it first, and lets go of the claim
// once its record is in the ledger. Nothing that frees anything asks here.
class Quotas {
 public:
  using Claim = Ledger::Claim;

  explicit Quotas(Commons& commons);

  void start();
  Task<> stop() { return tasks_.stop(); }

  // Throws if that would exceed a quota. It asks the store only before it refuses for want of storage.
  Task<Claim> claim(const std::string& tenant, Consumption amount);
  // Of the VM that a sandbox is to get, in place of any that it has.
  Claim claim_memory(const model::Sandbox& sandbox, std::uint64_t memory_mib);
  // What each child of `parent` begins with.
  Consumption share_of_child(const model::Sandbox& parent) const;
  // Throws if the action could not claim what it needs now. That is judged again in its turn.
  Task<> foresee(const model::Sandbox& sandbox, const model::Operation& operation);
  // Throws if a sandbox of that size could never run.
  void require_size(const std::string& tenant, const model::Size& size) const;

  // With the disks as they were a few seconds ago.
  Task<Consumption> usage(const std::string& tenant);
  // Snapshots, volumes and templates also go without a word to the ledger, so it can be too high but not too
  // low.
  Task<> recount(std::string tenant);
  void forget_tenant(const std::string& tenant) { counted_.erase(tenant); }

 private:
  // Empty if there is room.
  std::optional<Error> excess(const std::string& tenant, const Consumption& amount) const;
  Task<> measure_disks();
  Task<> measure_periodically();

  Commons& commons_;
  std::set<std::string> counted_;  // The tenants whose ledgers have had their first recount.
  Deadline disks_fresh_until_;
  sys::KeyedMutex locks_;  // By tenant, and under no name for the disks.
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
