#pragma once

#include "sys/files.h"

namespace paddock::egress {

// Writes the Python program in selftest/ to a new folder, which `python3` can then run.
void unpack_selftest(const fs::path& folder);

}  // namespace paddock::egress
