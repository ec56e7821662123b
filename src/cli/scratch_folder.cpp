#include "cli/scratch_folder.h"

#include "sys/ids.h"

namespace paddock::cli {
namespace {

// Its owner puts nothing beside the lock until it holds that.
bool is_abandoned(const fs::path& folder) {
  std::error_code gone;
  const auto is_content = [](const fs::path& entry) { return entry.filename() != "lock"; };
  return std::ranges::any_of(fs::directory_iterator(folder, gone), is_content) &&
         !sys::FileLock::is_held(folder / "lock");
}

}  // namespace

ScratchFolder::ScratchFolder(const fs::path& parent)
    : folder_(parent / sys::random_hex(8)), lock_(sys::FileLock::try_acquire(path() / "lock")) {
  std::error_code ignored;
  for (const fs::path& other : fs::directory_iterator(parent)) {
    if (is_abandoned(other)) fs::remove_all(other, ignored);
  }
}

}  // namespace paddock::cli
