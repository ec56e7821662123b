#include "sys/files.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <charconv>

#include "sys/error.h"

namespace paddock::sys {
namespace {

struct stat status_of(const Fd& file) {
  struct stat status{};
  check(::fstat(file.get(), &status), "examine a file");
  return status;
}

struct flock whole_file_lock() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

}  // namespace

Fd open_file(const fs::path& path, int flags, mode_t mode) {
  return Fd(check(::open(path.c_str(), flags | O_CLOEXEC, mode), "open {}", path.native()));
}

std::string read_all(int fd) {
  std::string content;
  std::array<char, 16 * kKiB> buffer;
  while (const std::size_t count = try_read(fd, buffer).value_or(0)) content.append(buffer.data(), count);
  return content;
}

std::string read_file(const fs::path& path) { return read_all(open_file(path, O_RDONLY).get()); }

std::optional<std::string> read_file_if_exists(const fs::path& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && (errno == ENOENT || errno == ESRCH)) return std::nullopt;
  return read_all(check(file.get(), "open {}", path.native()));
}

void write_file(const fs::path& path, std::string_view content, mode_t mode) {
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode).get(), content, path.native());
}

void replace_file(const fs::path& path, std::string_view content) {
  const fs::path draft = path.native() + ".new";
  write_file(draft, content);
  sync_path(draft);
  fs::rename(draft, path);
  sync_path(path.parent_path());
}

void sync_path(const fs::path& path) {
  check(::fsync(open_file(path, O_RDONLY).get()), "sync {}", path.native());
}

void sync_tree(const fs::path& folder) {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() || entry.is_directory()) sync_path(entry);
  }
  sync_path(folder);
}

void make_private_directory(const fs::path& path) {
  std::error_code reported_below;
  fs::create_directories(path.parent_path(), reported_below);
  const int result = ::mkdir(path.c_str(), 0700);
  if (result != 0 && errno != EEXIST) check(result, "make the folder {}", path.native());
}

bool try_clone(int from, int to) { return ::lseek(to, 0, SEEK_END) == 0 && ::ioctl(to, FICLONE, from) == 0; }

void copy_sparse(int from, int to) {
  if (try_clone(from, to)) return;
  check(::ftruncate(to, check(::lseek(from, 0, SEEK_END), "measure a file")), "size a file");
  for (off_t offset = 0;;) {
    offset = ::lseek(from, offset, SEEK_DATA);
    if (offset < 0 && errno == ENXIO) return;
    const off_t end = check(::lseek(from, check(offset, "find data in a file"), SEEK_HOLE), "find a hole");
    copy_range(from, to, offset, end - offset);
    offset = end;
  }
}

void copy_range(int from, int to, std::uint64_t offset, std::uint64_t length) {
  auto position = static_cast<off_t>(offset);
  check(::lseek(to, position, SEEK_SET), "seek in a file");
  while (length > 0) {
    const auto count = check(::sendfile(to, from, &position, length), "copy a file");
    if (count == 0) throw Error(ErrorKind::internal, "a file shrank while it was being copied");
    length -= count;
  }
}

bool can_clone_in(const fs::path& folder) {
  const Fd first(::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
  const Fd second(::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0600));
  return first && second && ::ftruncate(first.get(), kMiB) == 0 && try_clone(first.get(), second.get());
}

std::uint64_t size_of(const Fd& file) { return status_of(file).st_size; }

std::uint64_t allocated_bytes(const Fd& file) { return status_of(file).st_blocks * std::uint64_t{512}; }

void require_room(const Fd& file, std::uint64_t bytes) {
  struct statvfs disk{};
  check(::fstatvfs(file.get(), &disk), "measure a disk");
  const std::uint64_t available = disk.f_bavail * disk.f_frsize;
  if (disk.f_blocks == 0 || available >= bytes + kDiskReserve) return;  // Memory files have no blocks.
  throw Error(ErrorKind::no_capacity,
              "the host's disk is full, but for {} MiB that running sandboxes need (`paddock df` says what "
              "uses it)",
              std::min(available, kDiskReserve) / kMiB)
      .with("reason", "host_disk_full");
}

Fd make_temporary_file(const fs::path& folder) { return open_file(folder, O_RDWR | O_TMPFILE); }

Fd make_memory_file(const char* name) {
  return Fd(check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a memory file"));
}

void seal(const Fd& memory_file) {
  check(::fcntl(memory_file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
        "seal a memory file");
}

Fd make_sealed_file(const char* name, std::string_view content) {
  Fd file = make_memory_file(name);
  write_all(file.get(), content, name);
  seal(file);
  return file;
}

fs::path path_of(const Fd& fd) { return fmt::format("/proc/self/fd/{}", fd.get()); }

std::optional<std::uint64_t> find_counter(std::string_view text, std::string_view key) {
  for (auto at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    const std::size_t end = at + key.size();
    const std::size_t digits = text.find_first_not_of(" \t", end);
    if ((at > 0 && text[at - 1] != '\n') || digits == end || digits == std::string_view::npos) continue;
    std::uint64_t value = 0;
    if (std::from_chars(&text[digits], text.end(), value).ec == std::errc()) return value;
  }
  return std::nullopt;
}

std::optional<FileLock> FileLock::try_acquire(const fs::path& path) {
  Fd file = open_file(path, O_RDWR | O_CREAT);
  auto lock = whole_file_lock();
  const int result = ::fcntl(file.get(), F_OFD_SETLK, &lock);
  if (result != 0 && errno == EAGAIN) return std::nullopt;
  check(result, "lock {}", path.native());
  return FileLock(std::move(file));
}

bool FileLock::is_held(const fs::path& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto lock = whole_file_lock();
  return file && ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace paddock::sys
