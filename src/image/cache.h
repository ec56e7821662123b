#pragma once

#include <functional>
#include <string>

#include "sys/files.h"
#include "sys/workers.h"

namespace paddock::image {

// Says what long work is doing now.
using Progress = std::function<void(std::string_view)>;

// A report without the counts that follow it.
inline std::string_view step_of(std::string_view report) { return report.substr(0, report.find(" (")); }

// A folder of entries that are slow to make, shared by every Paddock process of a user. An entry is
// either whole and on disk or absent, however its maker ended and however many try at once.
class Cache {
 public:
  // Fills the empty folder that it is given.
  using Maker = std::function<Task<>(fs::path draft)>;

  Cache(sys::Workers& workers, fs::path folder) : workers_(workers), folder_(std::move(folder)) {}

  // The entry's folder, made first if it is absent.
  Task<fs::path> get(std::string name, const Maker& make, const Progress& progress);
  // Removes all but the `keep` entries that were last used, and drafts whose makers have died.
  Task<> prune(std::size_t keep);
  // Records a use. False if the entry is gone.
  static bool touch(const fs::path& entry);
  // Unless it is being made. It blocks.
  static void remove(const fs::path& entry);

 private:
  sys::Workers& workers_;
  fs::path folder_;
};

}  // namespace paddock::image
