#pragma once

#include <fcntl.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "sys/fd.h"

namespace paddock {

namespace fs = std::filesystem;

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kGiB = 1024 * kMiB;

// All of these block. On the host, call them from a worker unless the file is in /proc or in memory.
namespace sys {

Fd open_file(const fs::path& path, int flags, mode_t mode = 0600);
std::string read_all(int fd);
std::string read_file(const fs::path& path);
std::optional<std::string> read_file_if_exists(const fs::path& path);
void write_file(const fs::path& path, std::string_view content, mode_t mode = 0600);

// Readers see the old content or the new, also after a power cut.
void replace_file(const fs::path& path, std::string_view content);
void sync_path(const fs::path& path);
void sync_tree(const fs::path& folder);

// Makes the missing parents too; the folder itself is open to its owner alone.
void make_private_directory(const fs::path& path);

// Copies the parts of a file that hold data, and its size. Into an empty file, it shares the blocks where the
// filesystem can.
void copy_sparse(int from, int to);

// Makes the empty file `to` share all of `from`'s blocks. False where the filesystem cannot.
bool try_clone(int from, int to);
bool can_clone_in(const fs::path& folder);
// To the same place in `to`.
void copy_range(int from, int to, std::uint64_t offset, std::uint64_t length);
std::uint64_t size_of(const Fd& file);
std::uint64_t allocated_bytes(const Fd& file);
// A sandbox fails when the host cannot take its writes, so bulk work leaves this much of a disk free.
constexpr std::uint64_t kDiskReserve = 64 * kMiB;
// Throws unless the file's filesystem has room for `bytes` beside that.
void require_room(const Fd& file, std::uint64_t bytes);
// It has no name, so no crash leaves it behind.
Fd make_temporary_file(const fs::path& folder);

// A file in memory, which `seal` makes unchangeable for everyone who holds it.
Fd make_memory_file(const char* name);
void seal(const Fd& memory_file);
Fd make_sealed_file(const char* name, std::string_view content);

// A path that opens `fd` anew, with a position of its own.
fs::path path_of(const Fd& fd);

// The number after `key` at the start of a line, as in /proc/meminfo or a cgroup's event file.
std::optional<std::uint64_t> find_counter(std::string_view text, std::string_view key);

// A private folder that goes with this object, as far as it can.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(fs::path path) : path_(std::move(path)) { make_private_directory(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// An exclusive lock on a file, which ends with this object or with its process.
class FileLock {
 public:
  static std::optional<FileLock> try_acquire(const fs::path& path);
  static bool is_held(const fs::path& path);

 private:
  explicit FileLock(Fd file) : file_(std::move(file)) {}
  Fd file_;
};

}  // namespace sys
}  // namespace paddock
