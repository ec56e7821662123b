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
constexpr std::size_t kMostKnown = 1024;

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
  // To the kernel, the last number means "no change".
  if (uid && *uid != UINT32_MAX)
    return {.name = user, .uid = *uid, .groups = {0}, .home = "/", .shell = "/bin/sh"};
  throw Error(ErrorKind::invalid, "the sandbox has no user {}", sys::quote(user))
      .with("reason", "user_not_found");
}

gid_t read_group(const std::string& name) {
  if (const auto gid = sys::parse_number<gid_t>(name); gid && *gid != UINT32_MAX) return *gid;
  const File file(std::fopen(kGroupFile, "re"));
  while (const group* entry = file ? ::fgetgrent(file.get()) : nullptr) {
    if (name == entry->gr_name) return entry->gr_gid;
  }
  throw Error(ErrorKind::invalid, "the sandbox has no group {}", sys::quote(name))
      .with("reason", "user_not_found");
}

}  // namespace

const Account& Accounts::find(const std::string& user) {
  const std::array versions{version_of(kPasswdFile), version_of(kGroupFile)};
  if (std::exchange(versions_, versions) != versions) known_.clear();
  if (const auto known = known_.find(user); known != known_.end()) return known->second;
  if (known_.size() > kMostKnown) known_.clear();
  const std::size_t colon = user.find(':');
  Account account = read_account(user.substr(0, colon));
  if (colon != std::string::npos) account.groups = {account.gid = read_group(user.substr(colon + 1))};
  return known_.emplace(user, std::move(account)).first->second;
}

}  // namespace paddock::guest
