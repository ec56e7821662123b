#pragma once

#include "sys/json.h"

namespace paddock::model {

struct Size {
  std::uint32_t cpus = 2;
  std::uint32_t memory_mib = 1024;
  std::uint32_t disk_mib = 20 * 1024;

  auto operator<=>(const Size&) const = default;
};
BOOST_DESCRIBE_STRUCT(Size, (), (cpus, memory_mib, disk_mib))

// The parts of a size that a user asked for.
struct Resources {
  std::optional<std::int64_t> vcpu;
  std::optional<std::int64_t> memory_mib;
  std::optional<std::int64_t> disk_mib;
};
BOOST_DESCRIBE_STRUCT(Resources, (), (vcpu, memory_mib, disk_mib))

}  // namespace paddock::model
