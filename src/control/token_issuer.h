#pragma once

#include <memory>
#include <string>

#include "control/settings.h"
#include "control/vault.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"
#include "sys/workers.h"

struct evp_pkey_st;

namespace paddock::control {

// Whom a workload token is about, and whom it is for.
struct Workload {
  std::string tenant;
  std::string sandbox_id;
  std::string audience;
};

// Signs JWT-SVIDs, and says how to check them. The key is made when it is first needed.
//
// A token follows from its workload and the period of its issue alone. So the earlier ones, which a host may
// still echo, can be worked out again after a wake or a restart, and none is ever stored.
class TokenIssuer {
 public:
  static constexpr const char* kAlgorithm = "RS256";  // The only one that AWS, GCP and Azure all take.

  TokenIssuer(sys::Workers& workers, store::Store& store, const Vault& vault, IamSettings settings);

  const std::string& url() const { return settings_.issuer; }
  // RFC 7517's.
  Task<json::object> key_set();

  // Half of a token's life.
  std::chrono::seconds period() const;
  // When the current one began.
  Time period_start(const Workload& workload) const;
  Task<model::SecretValue> issue(const Workload& workload, Time start);

 private:
  Task<> load_key();
  // It blocks.
  std::string sign(const Workload& workload, Time start) const;

  sys::Workers& workers_;
  store::Store& store_;
  const Vault& vault_;
  IamSettings settings_;
  sys::KeyedMutex loading_;
  std::shared_ptr<evp_pkey_st> key_;
  json::object public_key_;
};

}  // namespace paddock::control
