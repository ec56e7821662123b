#include "cli/disk_image.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "engine/vmm.h"
#include "sys/extents.h"

namespace paddock::cli {
namespace {

constexpr std::uint64_t kSmallestImage = 512 * kMiB;

struct stat stat_of(const fs::path& path) {
  struct stat status{};
  sys::check(::stat(path.c_str(), &status), "examine {}", path.native());
  return status;
}

void mount_at(const fs::path& image, const fs::path& folder) {
  sys::make_private_directory(folder);
  sys::run_program({"mount", "-t", "xfs", "-o", "loop,nodev,nosuid", "--", image, folder});
}

void give_to_owner_of(const fs::path& model, const fs::path& path) {
  const struct stat owner = stat_of(model);
  sys::check(::chown(path.c_str(), owner.st_uid, owner.st_gid), "hand over {}", path.native());
}

// The disks of stopped sandboxes.
void copy_machines(const fs::path& from, const fs::path& to) {
  for (const auto& entry : fs::recursive_directory_iterator(from)) {
    const fs::path copy = to / entry.path().lexically_relative(from);
    if (entry.is_directory()) {
      sys::make_private_directory(copy);
    } else if (entry.is_regular_file()) {
      sys::copy_with_room(sys::open_file(entry, O_RDONLY), sys::open_file(copy, O_WRONLY | O_CREAT));
    }
    if (fs::exists(copy)) give_to_owner_of(entry, copy);
  }
  fs::permissions(to, fs::perms::owner_all);
  sys::sync_tree(to);
}

void make_image(const Paths& paths, std::uint64_t size) {
  const fs::path draft = paths.disk_image().native() + ".new";
  const fs::path mount_point = paths.machines().native() + ".new";
  const auto clear_draft = [&] {
    ::umount(mount_point.c_str());
    ::rmdir(mount_point.c_str());
    ::unlink(draft.c_str());
  };
  clear_draft();
  const std::shared_ptr<void> afterwards(nullptr, [&](void*) { clear_draft(); });

  // All of it at once: XFS could not go on if the filesystem beneath it filled up.
  const sys::Fd file = sys::open_file(draft, O_WRONLY | O_CREAT);
  sys::require_room(file, size);
  sys::check(::fallocate(file.get(), 0, 0, static_cast<off_t>(size)), "reserve {}", size_text(size));
  sys::run_program({"mkfs.xfs", "-q", "-K", "-m", "reflink=1", draft}, 10min);
  mount_at(draft, mount_point);
  copy_machines(paths.machines(), mount_point);
  give_to_owner_of(paths.home, mount_point);
  sys::check(::umount(mount_point.c_str()), "unmount {}", mount_point.native());
  sys::sync_path(draft);
  fs::rename(draft, paths.disk_image());
  sys::sync_path(paths.home);
}

}  // namespace

void mount_disk_image(const Paths& paths) {
  if (!fs::exists(paths.disk_image())) return;
  if (fs::exists(paths.machines()) && stat_of(paths.machines()).st_dev != stat_of(paths.home).st_dev) return;
  if (::geteuid() != 0) {
    throw Error(ErrorKind::failed_precondition,
                "the sandboxes' disks are not mounted (run: sudo mount -o loop {} {})",
                shell_word(paths.disk_image()), shell_word(paths.machines()));
  }
  mount_at(paths.disk_image(), paths.machines());
}

Task<int> execute(Context& context, SetupXfs options) {
  const Paths& paths = context.paths;
  const auto refuse = [](std::string_view why) { throw Error(ErrorKind::failed_precondition, "{}", why); };
  if (::geteuid() != 0)
    refuse("only root can mount an image (run this with sudo, and name your PADDOCK_HOME)");
  if (!sys::find_program("mkfs.xfs")) refuse("mkfs.xfs is missing (install the package xfsprogs)");
  sys::make_private_directory(paths.home);
  const auto lock = sys::FileLock::try_acquire(paths.lock_file());
  if (!lock) refuse("a server is running (suspend or stop its sandboxes, and stop it)");
  give_to_owner_of(paths.home, paths.lock_file());
  mount_disk_image(paths);
  sys::make_private_directory(paths.machines());
  if (sys::can_clone_in(paths.machines())) {
    tell(fmt::format("disks in {} already share their blocks", paths.machines().native()));
    co_return 0;
  }
  if (fs::is_symlink(paths.machines()) || stat_of(paths.machines()).st_dev != stat_of(paths.home).st_dev)
    refuse("machines/ is a filesystem of its own (make that one XFS instead)");
  for (const fs::path& machine : fs::directory_iterator(paths.machines())) {
    std::optional<sys::Process> vmm = jail::find(machine / engine::kPidFile);
    if (!vmm) continue;
    const bool has_ended = vmm->has_ended(0s);
    vmm->release();
    if (!has_ended)
      refuse("some sandboxes are running (start the server, suspend or stop them, and stop it again)");
  }

  const std::uint64_t size =
      options.size_mib ? *options.size_mib * kMiB : fs::space(paths.home).available / 2 / kMiB * kMiB;
  if (size < kSmallestImage) refuse("the image needs at least 512 MiB");
  make_image(paths, size);
  fs::remove_all(paths.machines());
  mount_disk_image(paths);
  tell(fmt::format(
      "sandboxes' disks are now in {}, {} of XFS; a server that runs as root mounts it as it starts",
      paths.disk_image().native(), size_text(size)));
  co_return 0;
}

}  // namespace paddock::cli
