#include "node/resources.h"

#include "jail/cgroup.h"
#include "sys/error.h"

namespace paddock::node {
namespace {

constexpr std::uint64_t kMinFreeMemory = 256 * kMiB;

std::uint64_t meminfo_bytes(std::string_view name) {
  return sys::find_counter(sys::read_file("/proc/meminfo"), name).value() * kKiB;
}

}  // namespace

std::uint64_t host_memory_mib() {
  return std::min(meminfo_bytes("MemTotal:"), jail::own_memory_limit().value_or(UINT64_MAX)) / kMiB;
}

bool is_short_of_room(const fs::path& folder) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  return space.available < std::max(space.capacity / 20, 4 * sys::kDiskReserve);
}

bool has_memory_for(std::uint64_t bytes) { return meminfo_bytes("MemAvailable:") >= bytes + kMinFreeMemory; }

void require_memory_for(std::uint64_t bytes) {
  if (!has_memory_for(bytes))
    throw Error(ErrorKind::no_capacity, "the host has no room for {} MiB of a sandbox's memory",
                bytes / kMiB);
}

void require_headroom(const fs::path& machines_folder) {
  if (const std::uint64_t memory = meminfo_bytes("MemAvailable:"); memory < kMinFreeMemory) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of memory free", memory / kMiB);
  }
  if (const std::uint64_t disk = fs::space(machines_folder).available; disk < sys::kDiskReserve) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of disk free", disk / kMiB);
  }
}

}  // namespace paddock::node
