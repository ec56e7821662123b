#include "control/idempotency.h"

namespace paddock::control {

Task<Idempotency::Claim> Idempotency::claim(const model::IdempotencyKey& key) {
  Claim claim;
  claim.lock = co_await locks_.lock(fmt::format("{}\n{}\n{}", key.tenant, key.scope, key.key), after(60s));
  const std::optional<store::RememberedRequest> earlier = co_await store_.find_request(key, sys::now());
  if (earlier && earlier->fingerprint != key.fingerprint) {
    throw Error(ErrorKind::idempotency_conflict, "this Idempotency-Key was used for a different request");
  }
  if (earlier) claim.earlier_result = earlier->result_id;
  co_return claim;
}

void Idempotency::remember(store::Changes& changes, const model::IdempotencyKey& key,
                           const std::string& result_id) {
  changes.remember(key, result_id, sys::now() + 24h);
}

}  // namespace paddock::control
