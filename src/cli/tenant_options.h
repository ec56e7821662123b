#pragma once

#include <variant>

namespace paddock::cli {

struct KeyList {};
using TenantCommand = std::variant<KeyList>;

}  // namespace paddock::cli
