#pragma once

#include "sys/files.h"

namespace paddock::cli {

// A new folder in `parent`, which goes with this object. If this process is killed, the next one that makes
// a folder there removes it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent);

  const fs::path& path() const { return folder_.path(); }

 private:
  sys::TemporaryFolder folder_;
  std::optional<sys::FileLock> lock_;
};

}  // namespace paddock::cli
