#include "guest/containers.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace paddock::guest {
namespace {

// Makes what is missing of `path`. False if a part is a file or a link, which would lead out of `root`.
bool make_real_folders(fs::path root, const fs::path& path) {
  for (const fs::path& part : path) {
    root /= part;
    ::mkdir(root.c_str(), 0755);
    struct stat status{};
    if (::lstat(root.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return false;
  }
  return true;
}

// With the template's own `cp`, as engines keep every kind of file and attribute there.
void copy_from_build(const fs::path& source, const fs::path& seen) {
  std::error_code absent;
  if (fs::is_empty(source, absent) || absent || !fs::is_empty("/newroot" / seen, absent)) return;
  const fs::path target = "/" / seen;
  const pid_t child = ::fork();
  if (child == 0) {
    if (::chdir(source.c_str()) == 0 && ::chroot("/newroot") == 0)
      ::execl("/bin/cp", "cp", "-a", ".", target.c_str(), nullptr);
    ::_exit(1);
  }
  ::waitpid(child, nullptr, 0);
}

}  // namespace

void give_containers_a_plain_disk(const fs::path& top_disk) {
  for (const char* name : {"containers", "docker", "containerd"}) {
    const fs::path seen = fs::path("var/lib") / name;
    const fs::path stored = fs::path("engines") / name;
    std::error_code unreadable;
    const bool is_first_boot = !fs::exists("/scratch" / stored, unreadable);
    if (make_real_folders("/newroot", seen) && fs::is_empty("/newroot" / seen, unreadable) &&
        make_real_folders("/scratch", stored)) {
      ::mount(("/scratch" / stored).c_str(), ("/newroot" / seen).c_str(), nullptr, MS_BIND, nullptr);
      if (is_first_boot) copy_from_build(top_disk / stored, seen);
    }
  }
}

}  // namespace paddock::guest
