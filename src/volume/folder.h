#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sys/files.h"

namespace paddock::volume {

// What is in the part of a volume that its server sees.
constexpr const char* kFilesFolder = "files";
constexpr const char* kHeldFolder = "held";  // For each client, links to deleted files that it has open.
constexpr const char* kJournalsFolder = "journals";
constexpr const char* kDraftName = "draft";  // A file or folder until it has its label.
constexpr const char* kUsageFile = "usage";
constexpr const char* kLabelAttribute = "user.paddock";

// A volume on the host, from outside its jail. Nothing below `data` is trusted. All of this blocks.
struct Folder {
  fs::path path;

  fs::path data() const { return path / "data"; }

  // Durable on return.
  void make(std::uint64_t size_bytes) const;
  // Throws if the volume is missing, or of a later format.
  std::uint64_t size_bytes() const;
  // As its server last noted.
  std::uint64_t used_bytes() const;
  bool has_traces_of(const std::string& client) const;
  // Safe to repeat, at any depth of folders.
  void remove() const;
};

// The names in a folder.
std::vector<std::string> names_in(const sys::Fd& folder);
// Opens one name in `folder`, never through a link. Empty on failure, with errno set.
sys::Fd open_beneath(const sys::Fd& folder, const std::string& name, int flags);

}  // namespace paddock::volume
