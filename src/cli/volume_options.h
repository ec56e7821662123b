#pragma once

#include <variant>

namespace paddock::cli {

struct VolumeList {};
using VolumeCommand = std::variant<VolumeList>;

}  // namespace paddock::cli
