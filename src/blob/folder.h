#pragma once

#include "blob/store.h"
#include "sys/files.h"

namespace paddock::blob {

// One file for each blob, in a folder that this process has to itself. Blocks, to clear what a crash left.
std::unique_ptr<Store> open_folder(const fs::path& folder);

}  // namespace paddock::blob
