#include "guest/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <cstdio>
#include <memory>

#include "sys/error.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

constexpr const char* kPasswdFile = "/etc/passwd";
constexpr const char* kGroupFile = "/etc/group";

struct CloseFile {
  void operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<FILE, CloseFile>;

std::array<long, 4> version_of(const char* path) {
  struct stat status{};
  ::stat(path, &status);
  return {static_cast<long>(status.st_ino), status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

std::vector<gid_t> groups_of(const std::string& name, gid_t primary) {
  std::vector<gid_t> groups{primary};
  const File file(std::fopen(kGroupFile, "re"));
  while (const group* entry = file ? ::fgetgrent(file.get()) : nullptr) {
    for (char* const* member = entry->gr_mem; *member != nullptr; ++member) {
      if (name == *member && entry->gr_gid != primary) groups.push_back(entry->gr_gid);
    }
  }
  return groups;
}

Account read_account(const std::string& user) {
  const auto uid = sys::parse_number<uid_t>(user);
  const File file(std::fopen(kPasswdFile, "re"));
  while (const passwd* entry = file ? ::fgetpwent(file.get()) : nullptr) {
    if (user != entry->pw_name && uid != entry->pw_uid) continue;
    return {.name = entry->pw_name,
            .uid = entry->pw_uid,
            .gid = entry->pw_gid,
            .groups = groups_of(entry->pw_name, entry->pw_gid),
            .home = entry->pw_dir,
            .shell = entry->pw_shell};
  }
  // Root stays usable in a guest whose account files are missing or damaged.
  if (user == "root" || uid == 0U) return {.name = "root", .groups = {0}, .home = "/", .shell = "/bin/sh"};
  throw Error(ErrorKind::invalid, "the sandbox has no user {}", sys::quote(user))
      .with("reason", "user_not_found");
}

}  // namespace

const Account& Accounts::find(const std::string& user) {
  const std::array versions{version_of(kPasswdFile), version_of(kGroupFile)};
  if (std::exchange(versions_, versions) != versions) known_.clear();
  if (const auto known = known_.find(user); known != known_.end()) return known->second;
  return known_.emplace(user, read_account(user)).first->second;
}

}  // namespace paddock::guest
