#pragma once

#include <cstdint>

#include "sys/files.h"

namespace paddock::node {

// The host's memory, or the limit of this process's cgroup if that is lower.
std::uint64_t host_memory_mib();

// Throws a retryable error if the host is too short of memory or disk to start another VM.
void require_headroom(const fs::path& machines_folder);

}  // namespace paddock::node
