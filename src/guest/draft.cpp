#include "guest/draft.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "sys/ids.h"
#include "sys/tree.h"

namespace paddock::guest {
namespace {

// As `open` would, also to a file that is not there yet.
std::string follow_links(std::string path) {
  std::error_code no_link;
  for (int hops = 0; hops < 40; ++hops) {
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link) break;
    path = fs::path(path).parent_path() / target;
  }
  return path;
}

void write_to(const sys::Fd& file, std::string_view bytes, const std::string& path) {
  while (!bytes.empty())
    bytes.remove_prefix(check_path(::write(file.get(), bytes.data(), bytes.size()), "write to", path));
}

// It comes first, so that a full disk leaves the old content.
bool make_room(const sys::Fd& file, off_t present, off_t size, bool append) {
  if (::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, append ? present : 0, size) == 0) return true;
  if (errno == ENOSPC) return false;
  // A volume has no such call, but counts holes. Others may be appending, so then it can only be asked.
  if (!append) return size <= present || ::ftruncate(file.get(), size) == 0 || errno != ENOSPC;
  struct statvfs space{};
  if (::fstatvfs(file.get(), &space) != 0 || space.f_blocks == 0) return true;
  const auto blocks = [&](off_t bytes) { return (bytes + space.f_frsize - 1) / space.f_frsize; };
  return blocks(present + size) - blocks(present) <= space.f_bavail;
}

}  // namespace

Draft::Draft(std::string path, Options options) : path_(follow_links(std::move(path))), options_(options) {
  const fs::path folder = fs::path(path_).parent_path();
  // Opening it is what checks the right to write.
  in_place_ = sys::Fd(
      ::open(path_.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (options.append ? O_APPEND : 0)));
  if (!in_place_) {
    if (errno != ENOENT) check_path(-1, "write to", path_);
    if (create_in(folder, true, options.mode.value_or(0644))) return;
    if (errno == ENOENT && options.parents) make_folders(folder);
    if (!create_in(folder, true, options.mode.value_or(0644))) check_path(-1, "create", path_);
    return;
  }
  struct stat status{};
  check_path(::fstat(in_place_.get(), &status), "examine", path_);
  const bool is_beside = S_ISREG(status.st_mode) && create_in(folder, false, 0600);
  if (!is_beside && !create_in("/var/tmp", false, 0600) && !create_in("/tmp", false, 0600))
    check_path(-1, "make a draft of", path_);
  struct stat draft{};
  ::fstat(draft_.get(), &draft);
  const bool can_replace = is_beside && !options.append && status.st_nlink == 1 &&
                           status.st_uid == draft.st_uid && status.st_gid == draft.st_gid &&
                           ::flistxattr(in_place_.get(), nullptr, 0) <= 0;
  if (!can_replace) return;
  in_place_ = sys::Fd();
  options_.mode = options.mode.value_or(status.st_mode & 07777);
}

Draft::~Draft() {
  if (!draft_path_.empty()) ::unlink(draft_path_.c_str());
}

bool Draft::create_in(const fs::path& folder, bool is_new, mode_t mode) {
  const std::string path =
      folder / fmt::format("{}{}{}", sys::kDraftPrefix, is_new ? kNewFileMark : "", sys::random_hex(8));
  draft_ = sys::Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0777));
  if (draft_) draft_path_ = path;
  return static_cast<bool>(draft_);
}

void Draft::write(std::string_view bytes) { write_to(draft_, bytes, path_); }

void Draft::commit() {
  if (!in_place_) {
    if (options_.mode) check_path(::fchmod(draft_.get(), *options_.mode), "set the mode of", path_);
    // A file that has appeared meanwhile is appended to. Not every filesystem can tell.
    const int result = ::renameat2(AT_FDCWD, draft_path_.c_str(), AT_FDCWD, path_.c_str(),
                                   options_.append ? RENAME_NOREPLACE : 0);
    if (result == 0) {
      draft_path_.clear();
      return;
    }
    if (errno != EEXIST && errno != EINVAL && errno != EBUSY) check_path(result, "replace", path_);
  }
  // The name may lead to another file by now, and what went to the old one would be lost. O_CREAT comes
  // second, as the kernel refuses it for others' files in folders like /tmp.
  const int flags = O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (options_.append ? O_APPEND : 0);
  int reopened = ::open(path_.c_str(), flags);
  if (reopened < 0 && errno == ENOENT) reopened = ::open(path_.c_str(), flags | O_CREAT, 0644);
  in_place_ = sys::Fd(check_path(reopened, "write to", path_));
  copy_in_place();
}

void Draft::copy_in_place() {
  struct stat status{};
  ::fstat(in_place_.get(), &status);
  const auto size = static_cast<off_t>(sys::size_of(draft_));
  const bool is_regular = S_ISREG(status.st_mode);
  if (is_regular && size > 0 && !make_room(in_place_, status.st_size, size, options_.append)) {
    errno = ENOSPC;
    check_path(-1, "write to", path_);
  }
  std::string piece(std::min<std::uint64_t>(size, 4 * kMiB), '\0');
  for (off_t at = 0; at < size;) {
    const ssize_t count =
        check_path(::pread(draft_.get(), piece.data(), piece.size(), at), "read the draft of", path_);
    if (count == 0) throw Error(ErrorKind::conflict, "the draft of {} was changed", sys::quote(path_));
    write_to(in_place_, {piece.data(), static_cast<std::size_t>(count)}, path_);
    at += count;
  }
  if (!is_regular) return;
  if (!options_.append && status.st_size > size && ::ftruncate(in_place_.get(), size) != 0 && errno != EINVAL)
    check_path(-1, "shorten", path_);
  if (options_.mode) check_path(::fchmod(in_place_.get(), *options_.mode), "set the mode of", path_);
  if (::fdatasync(in_place_.get()) != 0 && errno != EINVAL) check_path(-1, "sync", path_);
}

}  // namespace paddock::guest
