#include "guest/boot.h"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <set>

#include "guest/containers.h"
#include "guest/network.h"
#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {
namespace {

constexpr unsigned long kInert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

void mount_at(const char* source, const fs::path& target, const char* type, unsigned long flags,
              const char* options = nullptr) {
  if (!fs::exists(target)) fs::create_directories(target);
  sys::check(::mount(source, target.c_str(), type, flags, options), "mount {} on {}", source,
             target.native());
}

// The host numbers the files in the order that they depend on each other.
void load_modules() {
  const std::set<fs::path> modules{fs::directory_iterator("/modules"), {}};
  for (const fs::path& module : modules) {
    sys::check(::syscall(SYS_finit_module, sys::open_file(module, O_RDONLY).get(), "", 0), "load {}",
               module.native());
    fs::remove(module);
  }
}

// The template's disks, the lowest first, and then the writable one. Some VMMs list them backwards.
std::vector<std::string> find_disks() {
  std::vector<std::string> disks;
  for (std::string disk = "/dev/vda"; fs::exists(disk); ++disk.back()) disks.push_back(disk);
  int read_only = 0;
  sys::check(::ioctl(sys::open_file("/dev/vda", O_RDONLY).get(), BLKROGET, &read_only), "examine /dev/vda");
  if (read_only == 0) std::ranges::reverse(disks);
  return disks;
}

// Returns their folders as overlayfs takes them, the highest first.
std::string mount_template(std::span<const std::string> disks) {
  std::string folders = "/template";
  mount_at(disks.front().c_str(), folders, "ext4", MS_RDONLY | MS_NOATIME);
  for (std::size_t number = 1; number < disks.size(); ++number) {
    const std::string layer = fmt::format("/layer{}", number);
    // A build's disk was still mounted when it was saved, with nothing in its journal.
    mount_at(disks[number].c_str(), layer, "ext4", MS_RDONLY | MS_NOATIME, "noload");
    folders = fmt::format("{}/upper:{}", layer, folders);
  }
  return folders;
}

// On a full disk the overlay could not make its work folder, and would be read-only: nobody could make room.
constexpr const char* kReserveFile = "/scratch/reserve";

void release_reserve() {
  if (fs::remove(kReserveFile)) ::sync();  // The blocks are free once the journal says so.
}

// As much of it as fits.
void take_reserve() {
  const sys::Fd file(::open(kReserveFile, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file) ::fallocate(file.get(), 0, 0, 64 * kKiB);
}

sys::Fd switch_root() {
  const std::vector<std::string> disks = find_disks();
  const std::string lower = mount_template(std::span(disks).first(disks.size() - 1));
  mount_at(disks.back().c_str(), "/scratch", "ext4", MS_NOATIME);
  sys::Fd scratch = sys::open_file("/scratch", O_RDONLY | O_DIRECTORY);
  release_reserve();
  fs::create_directories("/scratch/upper");
  fs::create_directories("/scratch/work");
  // Without redirect_dir, renaming one of the template's folders fails.
  const std::string options =
      fmt::format("lowerdir={},upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on", lower);
  mount_at("root", "/newroot", "overlay", MS_NOATIME, options.c_str());
  give_containers_a_plain_disk(fmt::format("/layer{}", disks.size() - 2));
  take_reserve();
  mount_at("/dev", "/newroot/dev", nullptr, MS_MOVE);
  fs::current_path("/newroot");
  mount_at(".", "/", nullptr, MS_MOVE);
  sys::check(::chroot("."), "enter the new root");
  fs::current_path("/");
  return scratch;
}

void mount_kernel_filesystems() {
  mount_at("proc", "/proc", "proc", kInert);
  mount_at("sysfs", "/sys", "sysfs", kInert);
  mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2", kInert);
  mount_at("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
  mount_at("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777,size=50%");
  mount_at("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=10%");
  mount_at("tmpfs", "/run/lock", "tmpfs", kInert, "mode=1777,size=5m");
  fs::create_symlink("/proc/self/fd", "/dev/fd");
  fs::create_symlink("/proc/self/fd/0", "/dev/stdin");
  fs::create_symlink("/proc/self/fd/1", "/dev/stdout");
  fs::create_symlink("/proc/self/fd/2", "/dev/stderr");
}

void tune_kernel() {
  const rlimit open_files{.rlim_cur = 65536, .rlim_max = 1048576};
  sys::check(::setrlimit(RLIMIT_NOFILE, &open_files), "raise the limit on open files");
  sys::write_file("/proc/sys/vm/oom_dump_tasks", "0");
}

}  // namespace

sys::Fd boot() {
  ::umask(022);
  mount_at("devtmpfs", "/dev", "devtmpfs", MS_NOSUID);
  load_modules();
  sys::Fd scratch = switch_root();
  // The barest images have neither.
  ::mkdir("/etc", 0755);
  if (::mkdir("/tmp", 0) == 0) ::chmod("/tmp", 01777);
  mount_kernel_filesystems();
  tune_kernel();
  configure_network();
  return scratch;
}

void link_to(const fs::path& target, const fs::path& link) {
  std::error_code not_a_link;
  if (fs::read_symlink(link, not_a_link) == target) return;
  fs::create_directories(link.parent_path());
  fs::remove(link);
  fs::create_symlink(target, link);
}

std::uint64_t memory_figure(const char* name) {
  return sys::find_counter(sys::read_file("/proc/meminfo"), name).value() * kKiB;
}

}  // namespace paddock::guest
