#pragma once

#include <optional>
#include <string>

#include "store/store.h"

namespace paddock::control {

// The id of what an earlier request with this key made. Throws if that was a different request.
Task<std::optional<std::string>> earlier_result(store::Store& store, const model::IdempotencyKey& key);

}  // namespace paddock::control
