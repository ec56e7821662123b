#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace paddock::cli {

struct VolumeCreate {
  std::string name;
  std::optional<std::uint64_t> size_mib;
};

struct VolumeList {
  bool json = false;
};

struct VolumeInspect {
  std::string volume;
};

struct VolumeRemove {
  std::vector<std::string> volumes;
};

using VolumeCommand = std::variant<VolumeCreate, VolumeList, VolumeInspect, VolumeRemove>;

}  // namespace paddock::cli
