#pragma once

#include <cstdint>

#include "sys/json.h"

namespace paddock::model {

// What a key may do. Each role includes those before it.
enum class Role : std::uint8_t { viewer, member, admin, owner };
BOOST_DESCRIBE_ENUM(Role, viewer, member, admin, owner)

}  // namespace paddock::model
