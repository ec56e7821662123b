#pragma once

#include <cstdint>

#include "sys/files.h"

namespace paddock::node {

// The host's memory, or the limit of this process's cgroup if that is lower.
std::uint64_t host_memory_mib();

// Whether the disk has so little left that only what must be stored should be.
bool is_short_of_room(const fs::path& folder);

// For a copy of a guest's memory, which admission has not counted. Without room, the kernel would kill a VMM.
bool has_memory_for(std::uint64_t bytes);
void require_memory_for(std::uint64_t bytes);

// Throws a retryable error if the host is too short of memory or disk to start another VM.
void require_headroom(const fs::path& machines_folder);

}  // namespace paddock::node
