#include "node/resources.h"

#include "sys/error.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

constexpr std::uint64_t kMinFreeMemory = 256 * kMiB;
constexpr std::uint64_t kMinFreeDisk = 64 * kMiB;

std::uint64_t meminfo_bytes(std::string_view name) {
  return sys::find_counter(sys::read_file("/proc/meminfo"), name).value() * kKiB;
}

std::uint64_t lowest_limit(const fs::path& hierarchy, fs::path group, const char* file) {
  std::uint64_t lowest = UINT64_MAX;
  for (;; group = group.parent_path()) {
    const std::string text = sys::read_file_if_exists(hierarchy / group.relative_path() / file).value_or("");
    lowest = std::min(lowest, sys::parse_number<std::uint64_t>(sys::trim(text)).value_or(UINT64_MAX));
    if (!group.has_relative_path()) return lowest;
  }
}

}  // namespace

std::uint64_t host_memory_mib() {
  std::uint64_t bytes = meminfo_bytes("MemTotal:");
  const std::string groups = sys::read_file("/proc/self/cgroup");
  for (const std::string_view line : sys::split(groups, '\n')) {
    const auto fields = sys::split(line, ':');
    if (fields.size() != 3) continue;
    if (fields[1].empty()) bytes = std::min(bytes, lowest_limit("/sys/fs/cgroup", fields[2], "memory.max"));
    if (fields[1] == "memory") {
      bytes = std::min(bytes, lowest_limit("/sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes"));
    }
  }
  return bytes / kMiB;
}

void require_headroom(const fs::path& machines_folder) {
  if (const std::uint64_t memory = meminfo_bytes("MemAvailable:"); memory < kMinFreeMemory) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of memory free", memory / kMiB);
  }
  if (const std::uint64_t disk = fs::space(machines_folder).available; disk < kMinFreeDisk) {
    throw Error(ErrorKind::no_capacity, "the host has only {} MiB of disk free", disk / kMiB);
  }
}

}  // namespace paddock::node
