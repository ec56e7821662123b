#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "control/secret_sources.h"
#include "control/token_issuer.h"
#include "control/vault.h"
#include "model/node.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// Lends secrets' values and workload tokens to a tenant's gateway, for as long as a sandbox uses them, and
// keeps them current.
class SecretLoans {
 public:
  // The gateway loses a secret with the last of these.
  using Receipts = std::vector<std::shared_ptr<void>>;

  SecretLoans(Loop& loop, sys::Workers& workers, store::Store& store, model::Node& node, const Vault& vault,
              TokenIssuer& issuer, std::vector<SecretSource> sources);

  Task<> stop() { return tasks_.stop(); }

  // Seals the values that came with `policy`, and carries over from `before` those that it names again.
  void take_in(const std::string& tenant, model::NetworkPolicy& policy,
               const model::NetworkPolicy& before) const;
  // Throws if a secret is missing, or could never be used as the policy says. A credential that `before` had
  // is let be, so that a secret that has gone never keeps a policy from being tightened.
  Task<Receipts> lend(const std::string& tenant, const model::NetworkPolicy& policy,
                      const model::NetworkPolicy& before);
  // After a restart, when the sandbox runs on whatever has become of its secrets.
  Task<Receipts> lend_again(const std::string& tenant, const model::NetworkPolicy& policy);
  // Those two, with the sandbox's workload tokens as well.
  Task<Receipts> lend(const model::Sandbox& sandbox, const model::NetworkPolicy& before);
  Task<Receipts> lend_again(const model::Sandbox& sandbox);
  // After a stored secret has been changed or removed.
  Task<> renew(const model::Secret& before, const model::Secret& now);

  bool is_lent(const std::string& tenant, const std::string& name) const;
  const std::vector<SecretSource>& sources() const { return sources_; }
  const SecretSource* source_named(const std::string& tenant, const std::string& name) const;

 private:
  struct Loan;

  std::shared_ptr<Loan> open(const std::string& tenant, const std::string& name,
                             const std::optional<std::string>& sealed = std::nullopt);
  std::vector<std::shared_ptr<Loan>> open_tokens(const model::Sandbox& sandbox);
  Task<> lend_to_headers(const std::string& tenant, const model::HeaderRule& rule,
                         const model::NetworkPolicy& before, Receipts& receipts);
  Task<> load_briefly(std::shared_ptr<Loan> loan);
  Deadline next_reload(const Loan& loan) const;
  Task<> keep(std::shared_ptr<Loan> loan);
  Task<> reload(std::shared_ptr<Loan> loan);
  Task<> reload_or_log(std::shared_ptr<Loan> loan);
  Task<std::optional<model::SecretValue>> read(Loan& loan);

  Loop& loop_;
  sys::Workers& workers_;
  store::Store& store_;
  model::Node& node_;
  const Vault& vault_;
  TokenIssuer& issuer_;
  std::vector<SecretSource> sources_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Loan>> loans_;
  sys::KeyedMutex reloads_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
