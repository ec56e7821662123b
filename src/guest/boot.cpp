#include "guest/boot.h"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <set>
#include <thread>

#include "guest/network.h"
#include "sys/error.h"
#include "sys/files.h"
#include "sys/time.h"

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

// VMMs differ in how they order disks, but the template is always the read-only one.
std::pair<const char*, const char*> find_template_and_scratch() {
  const Deadline deadline = after(30s);
  while (!(fs::exists("/dev/vda") && fs::exists("/dev/vdb")) && Clock::now() < deadline) {
    std::this_thread::sleep_for(2ms);
  }
  int read_only = 0;
  sys::check(::ioctl(sys::open_file("/dev/vda", O_RDONLY).get(), BLKROGET, &read_only), "examine /dev/vda");
  if (read_only != 0) return {"/dev/vda", "/dev/vdb"};
  return {"/dev/vdb", "/dev/vda"};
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

void switch_root() {
  const auto [template_disk, scratch_disk] = find_template_and_scratch();
  mount_at(template_disk, "/template", "ext4", MS_RDONLY | MS_NOATIME);
  mount_at(scratch_disk, "/scratch", "ext4", MS_NOATIME);
  release_reserve();
  fs::create_directories("/scratch/upper");
  fs::create_directories("/scratch/work");
  // Without redirect_dir, renaming one of the template's folders fails.
  mount_at("root", "/newroot", "overlay", MS_NOATIME,
           "lowerdir=/template,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on");
  take_reserve();
  mount_at("/dev", "/newroot/dev", nullptr, MS_MOVE);
  fs::current_path("/newroot");
  mount_at(".", "/", nullptr, MS_MOVE);
  sys::check(::chroot("."), "enter the new root");
  fs::current_path("/");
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

void boot() {
  ::umask(022);
  mount_at("devtmpfs", "/dev", "devtmpfs", MS_NOSUID);
  load_modules();
  switch_root();
  mount_kernel_filesystems();
  tune_kernel();
  configure_network();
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
