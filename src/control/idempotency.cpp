#include "control/idempotency.h"

namespace paddock::control {

Task<std::optional<std::string>> earlier_result(store::Store& store, const model::IdempotencyKey& key) {
  const std::optional<store::RememberedRequest> earlier = co_await store.find_request(key, sys::now());
  if (!earlier) co_return std::nullopt;
  if (earlier->fingerprint != key.fingerprint) {
    throw Error(ErrorKind::idempotency_conflict, "this Idempotency-Key was used for a different request");
  }
  co_return earlier->result_id;
}

}  // namespace paddock::control
