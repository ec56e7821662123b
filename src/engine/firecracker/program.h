#pragma once

#include <string>

#include "sys/files.h"

namespace paddock::engine::firecracker {

constexpr std::string_view kHowToInstall =
    "take the official release v1.16.1 from the Firecracker project's GitHub releases, and put its "
    "`firecracker` "
    "on PATH or name it in PADDOCK_FIRECRACKER";

struct Program {
  fs::path path;
  std::string version;
  bool needs_libraries = false;  // The official build is static.
};

// From PADDOCK_FIRECRACKER or PATH. Throws if it is missing or too old.
Program find_firecracker();

}  // namespace paddock::engine::firecracker
