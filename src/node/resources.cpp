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

void require_headroom(const fs::path& machines_folder) {
  if (const std::uint64_t memory = meminfo_bytes("MemAvailable:"); memory < kMinFreeMemory) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of memory free", memory / kMiB);
  }
  if (const std::uint64_t disk = fs::space(machines_folder).available; disk < sys::kDiskReserve) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of disk free", disk / kMiB);
  }
}

}  // namespace paddock::node
