#pragma once

#include <cstdint>
#include <functional>
#include <map>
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

enum class Pick : std::uint8_t {
  take,
  leave,        // It is never opened.
  look_inside,  // A folder is packed only if something in it is taken. Anything else is left.
};

struct Packing {
  // Asked of each path below the folder, such as "src/main.c". Unset: all are taken.
  std::function<Pick(std::string_view path)> pick;
  // Files that are not in the folder: each path with its content.
  std::map<std::string, std::string> additions;
  // Gets all that the archive says but its times, in a form that no other tree has.
  std::function<void(std::string_view)> describe;
};

// In the order of names. It follows no link, and leaves out sockets and devices.
TreeTally pack_tree(const Fd& folder, const std::function<void(std::string_view)>& write,
                    const Packing& how = {});

struct Unpacking {
  bool folder_is_new = false;  // Only new folders get the archive's modes and times.
  bool keeps_set_id_bits = false;
  bool may_be_gzipped = true;
};

// The archive may be hostile: nothing outside `folder` changes, whatever its names and links. `read` gives
// nothing at the end. After a failure each file is its old self or its new one.
TreeTally unpack_tree(const Fd& folder, const std::function<std::string()>& read, Unpacking how);

}  // namespace paddock::sys
