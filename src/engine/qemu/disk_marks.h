#pragma once

#include "engine/qemu/monitor.h"
#include "sys/extents.h"

// Which parts of its disk a guest has written to, by QEMU's dirty bitmaps.
namespace paddock::engine::qemu {

Task<> add_disk_mark(Monitor& monitor, std::string name, std::string keep);
// Empty if there is no such mark. `socket` is a path that is free for a moment.
Task<std::optional<sys::Extents>> read_disk_mark(Loop& loop, Monitor& monitor, std::string name,
                                                 fs::path socket, std::uint64_t disk_size);

}  // namespace paddock::engine::qemu
