#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sys/files.h"

namespace paddock::jail {

// Makes the cgroup that jails' own cgroups go in: `chosen`, or else "paddock" at the top of what this process
// may manage. Throws with the reason if cgroup v2 cannot limit CPU, memory and processes here.
fs::path prepare_cgroup_parent(const std::optional<fs::path>& chosen);

sys::Fd make_cgroup(const fs::path& path, const std::map<std::string, std::string>& limits);
// Its processes must have ended. Blocks while the kernel finishes with them.
void remove_cgroup(const fs::path& path);

// The lowest limit of this process's cgroup and those above it, in either version.
std::optional<std::uint64_t> own_memory_limit();

}  // namespace paddock::jail
