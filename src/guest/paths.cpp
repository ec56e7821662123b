#include "guest/paths.h"

#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

namespace paddock::guest {

void become(const Account& account, bool privileged) {
  if (account.uid == 0) return;
  if (privileged) check_path(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "become", account.name);
  // libc would change every thread. The real user stays root, so the account cannot signal the thread.
  long result = ::syscall(SYS_setgroups, account.groups.size(), account.groups.data());
  if (result == 0) result = ::syscall(SYS_setresgid, -1, account.gid, -1);
  if (result == 0) result = ::syscall(SYS_setresuid, -1, account.uid, -1);
  check_path(result, "become", account.name);
}

std::string resolve(const Account& account, std::string_view path) {
  const bool is_in_home = path == "~" || path.starts_with("~/");
  if (is_in_home) path.remove_prefix(std::min(path.find_first_not_of('/', 1), path.size()));
  std::string whole;
  // Not `lexically_normal`: ".." after a link is not the folder before it.
  for (const fs::path& part :
       (fs::path(is_in_home ? account.home : account.workdir) / path).relative_path()) {
    if (!part.empty() && part != ".") whole.append("/").append(part);
  }
  return whole.empty() ? "/" : whole;
}

model::FileInfo describe(const std::string& path, const struct stat& status) {
  constexpr time_t kYear10000 = 253'402'300'800;
  model::FileInfo info{.path = sys::as_utf8(path),
                       .file_type = model::FileType::other,
                       .size_bytes = static_cast<std::uint64_t>(status.st_size),
                       .mode = status.st_mode & 07777,
                       .modified_at = Time(std::clamp<time_t>(status.st_mtime, 0, kYear10000 - 1) * 1s +
                                           status.st_mtim.tv_nsec / 1000 * 1us),
                       .owner_uid = status.st_uid,
                       .owner_gid = status.st_gid,
                       .link_count = status.st_nlink};
  if (S_ISREG(status.st_mode)) info.file_type = model::FileType::file;
  if (S_ISDIR(status.st_mode)) info.file_type = model::FileType::directory;
  if (S_ISLNK(status.st_mode)) {
    std::error_code gone;
    info.file_type = model::FileType::symlink;
    info.symlink_target = sys::as_utf8(fs::read_symlink(path, gone).native());
  }
  return info;
}

bool make_folders(const std::string& path) {
  int result = ::mkdir(path.c_str(), 0755);
  if (result != 0 && errno == ENOENT) {
    make_folders(fs::path(path).parent_path());
    result = ::mkdir(path.c_str(), 0755);
  }
  if (result != 0 && errno == EEXIST && fs::is_directory(path)) return false;
  check_path(result, "make the folder", path);
  return true;
}

}  // namespace paddock::guest
