#pragma once

#include <cstdint>

namespace paddock::guest {

// Takes the machine from the initramfs to a usable system: the template under a writable layer as its
// root, the usual kernel filesystems, and the network interfaces.
void boot();

// A figure of /proc/meminfo, such as "MemTotal:", in bytes.
std::uint64_t memory_figure(const char* name);

}  // namespace paddock::guest
