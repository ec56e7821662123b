#include "jail/root.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

namespace paddock::jail {
namespace {

void restrict_mount(const sys::Fd& tree, std::uint64_t attributes, unsigned scope, std::string_view name,
                    std::uint64_t lifted = 0) {
  mount_attr change{};
  change.attr_set = attributes;
  change.attr_clr = lifted;
  sys::check(::mount_setattr(tree.get(), "", AT_EMPTY_PATH | scope, &change, sizeof change), "restrict {}",
             name);
}

// A detached copy of the source, which can be placed after the old tree is out of sight.
sys::Fd detach(const Mount& mount, std::optional<uid_t> owner) {
  const char* source = mount.source.c_str();
  if (mount.access == Access::write && owner)
    sys::check(::chown(source, *owner, *owner), "hand over {}", source);
  sys::Fd tree(sys::check(::open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE),
                          "bind {}", source));
  std::uint64_t attributes = MOUNT_ATTR_NOSUID;
  if (mount.access != Access::write) attributes |= MOUNT_ATTR_RDONLY;  // A device stays writable.
  if (mount.access != Access::execute) attributes |= MOUNT_ATTR_NOEXEC;
  if (mount.access != Access::device) attributes |= MOUNT_ATTR_NODEV;
  // A program's private copy may be on a noexec filesystem. Only root can lift that.
  restrict_mount(tree, attributes, AT_RECURSIVE, source,
                 owner && mount.access == Access::execute ? MOUNT_ATTR_NOEXEC : 0);
  return tree;
}

void place(const sys::Fd& tree, const fs::path& target, std::optional<uid_t> owner) {
  struct stat status{};
  sys::check(::fstat(tree.get(), &status), "examine the source of {}", target.native());
  const fs::path here = "." / target.relative_path();
  fs::create_directories(S_ISDIR(status.st_mode) ? here : here.parent_path());
  if (S_ISCHR(status.st_mode) && owner) {  // The host's node may be closed to the jail's uid.
    sys::check(::mknod(here.c_str(), S_IFCHR | 0600, status.st_rdev), "make {}", target.native());
    sys::check(::chown(here.c_str(), *owner, *owner), "hand over {}", target.native());
    return;
  }
  if (!fs::exists(here)) sys::write_file(here, "");
  sys::check(::move_mount(tree.get(), "", AT_FDCWD, here.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "mount {}",
             target.native());
}

}  // namespace

void enter_private_root(const Spec& spec, std::optional<uid_t> owner) {
  sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
  std::vector<Mount> all{{"/dev/null", "/dev/null", Access::device}};
  all.insert(all.end(), spec.mounts.begin(), spec.mounts.end());
  std::vector<sys::Fd> trees;
  trees.reserve(all.size());
  for (const Mount& mount : all) trees.push_back(detach(mount, owner));

  // Any folder that exists will do as the place to build the new root.
  sys::check(::mount("jail", "/dev", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755,size=64k"),
             "mount the jail's root");
  fs::current_path("/dev");
  ::umask(022);
  for (std::size_t i = 0; i < all.size(); ++i) place(trees[i], all[i].target, owner);
  if (spec.run_folder_size > 0) {
    fs::create_directory("run");
    // With huge pages, a sparse file would seem to have data where nothing was written.
    const std::string options = fmt::format("mode=700,nr_inodes=16,huge=never,size={}", spec.run_folder_size);
    sys::check(::mount("run", "run", "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, options.c_str()),
               "mount /run");
    if (owner) sys::check(::chown("run", *owner, *owner), "hand over /run");
  }
  fs::create_directory("proc");
  sys::check(::mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_RDONLY, "subset=pid"),
             "mount /proc (a container that masks parts of /proc prevents this)");

  sys::check(::syscall(SYS_pivot_root, ".", "."), "change the root");
  sys::check(::umount2(".", MNT_DETACH), "drop the old root");
  fs::current_path("/");
  restrict_mount(sys::open_file("/", O_PATH), MOUNT_ATTR_RDONLY, 0, "the jail's root");
}

}  // namespace paddock::jail
