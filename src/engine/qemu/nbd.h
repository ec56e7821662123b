#pragma once

#include "sys/extents.h"
#include "sys/stream.h"

namespace paddock::engine::qemu {

// Asks an NBD server, which may be hostile, for the dirty parts of a bitmap on its unnamed export. QEMU has
// no other way to tell them. They are in whole pages, and within `disk_size`.
Task<sys::Extents> read_dirty_bitmap(sys::Stream& server, std::string bitmap, std::uint64_t disk_size);

}  // namespace paddock::engine::qemu
