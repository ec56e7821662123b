#pragma once

#include <optional>
#include <string>

#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// Makes requests with one key converge on one result.
class Idempotency {
 public:
  struct Claim {
    sys::KeyedMutex::Guard lock;  // Other requests with the key wait for this.
    std::optional<std::string> earlier_result;
  };

  explicit Idempotency(store::Store& store) : store_(store) {}

  // Throws if the key has been used for a different request.
  Task<Claim> claim(const model::IdempotencyKey& key);
  // Commit this together with the result.
  static void remember(store::Changes& changes, const model::IdempotencyKey& key,
                       const std::string& result_id);

 private:
  store::Store& store_;
  sys::KeyedMutex locks_;
};

}  // namespace paddock::control
