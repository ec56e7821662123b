#include "guest/containers.h"

#include <sys/mount.h>
#include <sys/stat.h>

#include "sys/files.h"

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

}  // namespace

void give_containers_a_plain_disk() {
  for (const char* name : {"containers", "docker", "containerd"}) {
    const fs::path seen = fs::path("var/lib") / name;
    const fs::path stored = fs::path("engines") / name;
    std::error_code unreadable;
    if (make_real_folders("/newroot", seen) && fs::is_empty("/newroot" / seen, unreadable) &&
        make_real_folders("/scratch", stored)) {
      ::mount(("/scratch" / stored).c_str(), ("/newroot" / seen).c_str(), nullptr, MS_BIND, nullptr);
    }
  }
}

}  // namespace paddock::guest
