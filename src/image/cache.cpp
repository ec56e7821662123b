#include "image/cache.h"

#include <sys/stat.h>

#include <map>

namespace paddock::image {
namespace {

constexpr Duration kMakerPatience = 2h;
constexpr const char* kDraftSuffix = ".draft";

// Locks are shared among entries, so that their files need never be removed.
fs::path lock_file(const fs::path& entry) {
  const std::string name = entry.stem();
  return entry.parent_path() / "locks" / name.substr(name.size() - 2);
}

void publish(const fs::path& draft, const fs::path& entry) {
  sys::sync_tree(draft);
  fs::rename(draft, entry);
  sys::sync_path(entry.parent_path());
}

}  // namespace

Task<fs::path> Cache::get(std::string name, const Maker& make, const Progress& progress) {
  const fs::path entry = folder_ / name;
  const fs::path draft = entry.native() + kDraftSuffix;
  std::optional<sys::FileLock> lock;
  const auto present_or_locked = [&] {
    if (touch(entry)) return true;
    sys::make_private_directory(folder_);
    sys::make_private_directory(lock_file(entry).parent_path());
    lock = sys::FileLock::try_acquire(lock_file(entry));
    return touch(entry);
  };
  const Deadline deadline = after(kMakerPatience);
  for (bool announced = false;; announced = true) {
    const bool present = co_await workers_.run(present_or_locked);
    if (present) co_return entry;
    if (lock) break;
    if (Clock::now() > deadline)
      throw Error(ErrorKind::timed_out, "another process never finished {}", entry.native());
    if (!announced) progress("waiting for another process that is making it");
    co_await sys::sleep_until(after(100ms));
  }

  const auto discard_draft = [&] { fs::remove_all(draft); };
  co_await workers_.run(discard_draft);
  sys::make_private_directory(draft);
  const auto publish_draft = [&] { publish(draft, entry); };
  co_await sys::on_failure(make(draft), workers_.run(discard_draft));
  co_await workers_.run(publish_draft);
  co_return entry;
}

Task<> Cache::prune(std::size_t keep) {
  return workers_.run([this, keep] {
    std::multimap<fs::file_time_type, fs::path, std::greater<>> by_last_use;
    for (const auto& entry : fs::directory_iterator(folder_)) {
      std::error_code gone;
      if (entry.path().filename() != "locks") by_last_use.emplace(entry.last_write_time(gone), entry);
    }
    std::size_t kept = 0;
    for (const auto& [time, entry] : by_last_use) {
      if (entry.extension() == kDraftSuffix || ++kept > keep) remove(entry);
    }
  });
}

bool Cache::touch(const fs::path& entry) {
  return ::utimensat(AT_FDCWD, entry.c_str(), nullptr, 0) == 0 || errno == EROFS;
}

void Cache::remove(const fs::path& entry) {
  const auto lock = sys::FileLock::try_acquire(lock_file(entry));
  if (!lock) return;
  // Renamed first, so that nobody finds half of it.
  const fs::path draft = fs::path(entry).replace_extension(kDraftSuffix);
  std::error_code gone;
  fs::rename(entry, draft, gone);
  fs::remove_all(draft, gone);
}

}  // namespace paddock::image
