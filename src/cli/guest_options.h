#pragma once

#include <variant>

namespace paddock::cli {

struct Shell {};
using GuestCommand = std::variant<Shell>;

}  // namespace paddock::cli
