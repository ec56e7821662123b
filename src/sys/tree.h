#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "sys/fd.h"

// A folder's content as a tar archive, with modes, times, symbolic and hard links. Both directions block.
namespace paddock::sys {

// Files are written under a name that begins with this, until they are whole.
constexpr std::string_view kDraftPrefix = ".paddock-draft-";

struct TreeTally {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
};

// Follows no link, and leaves out sockets and devices.
TreeTally pack_tree(const Fd& folder, const std::function<void(std::string_view)>& write);

struct Unpacking {
  bool folder_is_new = false;  // Only new folders get the archive's modes and times.
  bool keeps_set_id_bits = false;
  bool may_be_gzipped = true;
};

// The archive may be hostile: nothing outside `folder` changes, whatever its names and links. `read` gives
// nothing at the end. After a failure each file is its old self or its new one.
TreeTally unpack_tree(const Fd& folder, const std::function<std::string()>& read, Unpacking how);

}  // namespace paddock::sys
