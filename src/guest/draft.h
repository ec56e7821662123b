#pragma once

#include <sys/stat.h>

#include "guest/paths.h"

namespace paddock::guest {

// After `sys::kDraftPrefix`, so that a watcher can tell a new file from a new version.
constexpr std::string_view kNewFileMark = "new-";

// The new content of a file, which is untouched until `commit`.
class Draft {
 public:
  struct Options {
    bool append = false;
    bool parents = false;
    std::optional<mode_t> mode;
  };

  Draft(std::string path, Options options);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  void write(std::string_view bytes);
  void commit();

 private:
  bool create_in(const fs::path& folder, bool is_new, mode_t mode);
  void copy_in_place();

  std::string path_;
  Options options_;
  std::string draft_path_;
  sys::Fd draft_;
  sys::Fd in_place_;  // The file itself, if a rename would lose its owner or its other names.
};

}  // namespace paddock::guest
