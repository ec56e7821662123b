#include "sys/shared_blocks.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include <map>

#include "sys/error.h"

namespace paddock::sys {
namespace {

// By the distance from a place in the file to its place on the disk.
using ExtentsByShift = std::map<std::uint64_t, Extents>;

ExtentsByShift locate_blocks(const Fd& file) {
  constexpr std::uint32_t kAtOnce = 512;
  // With any other flag the blocks are not simply the data: compressed, say, or not yet written.
  constexpr std::uint32_t kHarmless = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED;
  std::vector<std::uint64_t> buffer((sizeof(fiemap) + kAtOnce * sizeof(fiemap_extent)) /
                                    sizeof(std::uint64_t));
  auto* const map = reinterpret_cast<fiemap*>(buffer.data());
  map->fm_length = FIEMAP_MAX_OFFSET;
  map->fm_extent_count = kAtOnce;
  for (ExtentsByShift found;;) {
    map->fm_flags = FIEMAP_FLAG_SYNC;
    check(::ioctl(file.get(), FS_IOC_FIEMAP, map), "locate a file's blocks");
    if (map->fm_mapped_extents == 0) return found;
    for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
      map->fm_start = extent.fe_logical + extent.fe_length;
      if ((extent.fe_flags & ~kHarmless) == 0 && (extent.fe_logical | extent.fe_length) % kPageSize == 0)
        append(found[extent.fe_physical - extent.fe_logical], {extent.fe_logical, extent.fe_length});
    }
  }
}

}  // namespace

Extents shared_extents(const Fd& a, const Fd& b) {
  ExtentsByShift of_b = locate_blocks(b);
  Extents pieces;
  for (const auto& [shift, extents] : locate_blocks(a)) {
    const Extents same = intersect(extents, of_b[shift]);
    pieces.insert(pieces.end(), same.begin(), same.end());
  }
  std::ranges::sort(pieces, {}, &Extent::offset);
  return unite(pieces, {});
}

}  // namespace paddock::sys
