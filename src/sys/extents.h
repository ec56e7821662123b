#pragma once

#include <functional>
#include <span>
#include <vector>

#include "sys/files.h"

// The parts of a large, sparse image that matter: a disk, or a guest's memory.
namespace paddock::sys {

constexpr std::uint64_t kPageSize = 4 * kKiB;

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  std::uint64_t end() const { return offset + length; }
  bool operator==(const Extent&) const = default;
};

// In order, and apart from each other.
using Extents = std::vector<Extent>;

// `extent` begins no earlier than the last one does.
void append(Extents& extents, Extent extent);
Extents unite(const Extents& a, const Extents& b);
Extents subtract(const Extents& a, const Extents& b);
Extents intersect(const Extents& a, const Extents& b);
std::uint64_t total_length(const Extents& extents);
// Cuts at every multiple of `stride`, and leaves out the stretches that have nothing.
std::vector<Extents> split_every(std::uint64_t stride, const Extents& extents);

// In whole pages. The rest of the file is zeros, and some of this may be too.
Extents data_extents(const Fd& file);
// For this host and this boot alone. A file that is absent has none.
void write_extents(const fs::path& path, const Extents& extents);
Extents read_extents(const fs::path& path);

// Both block, do all that is asked or throw, and may be called from several threads at once.
using Reader = std::function<void(std::uint64_t offset, std::span<char> into)>;
using Writer = std::function<void(std::uint64_t offset, std::string_view data)>;

void read_zeros(std::uint64_t offset, std::span<char> into);
Reader reader_of(Fd file);
// Stops short of filling a filesystem, as `require_room` does. `file` must outlive it.
Writer writer_to(const Fd& file);
// Reads `extents` from `upper`, and all else from `lower`.
Reader layered(Extents extents, Reader upper, Reader lower);

// Calls `visit` with pieces of at most 1 MiB, from several threads.
void copy_extents(const Extents& extents, const Reader& read, const Writer& visit);

// As `copy_sparse`, for a file that may be large: it stops when cancelled, or short of filling the disk.
void copy_with_room(const Fd& from, const Fd& to);

}  // namespace paddock::sys
