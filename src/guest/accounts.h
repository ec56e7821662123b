#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace paddock::guest {

struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home;
  std::string shell;
  std::string workdir;  // Where commands begin, and what paths are relative to.
};

// /etc/passwd and /etc/group, read directly since a static program has no NSS, and again when they change.
class Accounts {
 public:
  // Takes a name or a uid, perhaps with ":" and a group, as a container image gives it. Throws about an
  // unknown name.
  const Account& find(const std::string& user);

 private:
  using FileVersion = std::array<long, 4>;

  std::array<FileVersion, 2> versions_{};
  std::map<std::string, Account> known_;
};

}  // namespace paddock::guest
