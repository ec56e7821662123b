#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sys/json.h"

namespace paddock::model {

// Only a ready one is shown. The others tell a server that has crashed which folders to remove.
enum class VolumeState : std::uint8_t { creating, ready, deleting };
BOOST_DESCRIBE_ENUM(VolumeState, creating, ready, deleting)

struct Volume {
  std::string id;
  std::string tenant;
  std::optional<std::string> name;
  std::int64_t size_mib = 0;
  Time created_at;
};
BOOST_DESCRIBE_STRUCT(Volume, (), (id, tenant, name, size_mib, created_at))

// store/volumes.cpp finds these in sandboxes' records by their first two fields.
struct VolumeMount {
  std::string volume;  // Its id. In a request it may be its name.
  std::string path;
  bool read_only = false;
};
BOOST_DESCRIBE_STRUCT(VolumeMount, (), (volume, path, read_only))

}  // namespace paddock::model
