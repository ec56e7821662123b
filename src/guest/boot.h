#pragma once

#include "sys/files.h"

namespace paddock::guest {

// Takes the machine from the initramfs to a usable system: the template under a writable layer as its
// root, the usual kernel filesystems, and the network interfaces. Returns the root of the writable disk,
// which then has no path.
sys::Fd boot();

// A figure of /proc/meminfo, such as "MemTotal:", in bytes.
std::uint64_t memory_figure(const char* name);

// Writes nothing if the link is there from an earlier boot, since when the disk may have filled.
void link_to(const fs::path& target, const fs::path& link);

}  // namespace paddock::guest
