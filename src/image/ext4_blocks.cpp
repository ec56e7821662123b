#include "image/ext4_blocks.h"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <ext2fs/ext2fs.h>

namespace paddock::image {
namespace {

static_assert(std::endian::native == std::endian::little, "as ext4 is");

constexpr std::size_t kEntryHeaderSize = 8;
constexpr std::size_t kDotsSize = 24;  // The entries "." and "..".
constexpr std::size_t kExtentsInInode = 4;
constexpr std::size_t kExtentsInBlock = (kBlockSize - sizeof(ext3_extent_header)) / sizeof(ext3_extent);

template <class Record>
void append_record(std::string& bytes, const Record& record) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
}

std::uint8_t entry_type(std::uint32_t mode) {
  if (S_ISREG(mode)) return EXT2_FT_REG_FILE;
  if (S_ISDIR(mode)) return EXT2_FT_DIR;
  if (S_ISLNK(mode)) return EXT2_FT_SYMLINK;
  if (S_ISCHR(mode)) return EXT2_FT_CHRDEV;
  if (S_ISBLK(mode)) return EXT2_FT_BLKDEV;
  return S_ISFIFO(mode) ? EXT2_FT_FIFO : EXT2_FT_UNKNOWN;
}

std::size_t entry_size(const FolderEntry& entry) {
  return (kEntryHeaderSize + entry.name.size() + 3) / 4 * 4;
}

// The entries, of which the last claims the rest of the block.
std::string encode_entries(std::span<const FolderEntry> entries) {
  std::string block;
  for (const FolderEntry& entry : entries) {
    const std::size_t start = block.size();
    append_record(block, entry.inode);
    append_record<std::uint16_t>(block, &entry == &entries.back() ? kBlockSize - start : entry_size(entry));
    append_record<std::uint8_t>(block, entry.name.size());
    append_record(block, entry_type(entry.mode));
    block.append(entry.name).resize(start + entry_size(entry));
  }
  return block;
}

void append_block(std::string& blocks, const std::string& block) {
  blocks.append(block).append(kBlockSize - block.size(), '\0');
}

std::size_t index_room_after(const std::string& head) {
  return (kBlockSize - head.size()) / sizeof(ext2_dx_entry);
}

std::string encode_index(std::string head, std::span<const ext2_dx_entry> index) {
  // These take the place of the first hash.
  append_record(head, ext2_dx_countlimit{static_cast<std::uint16_t>(index_room_after(head)),
                                         static_cast<std::uint16_t>(index.size())});
  append_record(head, index.front().block);
  for (const ext2_dx_entry& entry : index.subspan(1)) append_record(head, entry);
  return head;
}

std::uint32_t next_block_of(const std::string& blocks) { return blocks.size() / kBlockSize; }

std::vector<ext2_dx_entry> append_leaves(std::string& blocks, std::span<const FolderEntry> entries,
                                         const HashSeed& seed) {
  std::vector<std::pair<ext2_dirhash_t, const FolderEntry*>> by_hash;
  for (const FolderEntry& entry : entries) {
    ext2fs_dirhash(EXT2_HASH_HALF_MD4, entry.name.data(), static_cast<int>(entry.name.size()), seed.data(),
                   &by_hash.emplace_back(0, &entry).first, nullptr);
  }
  std::ranges::sort(by_hash);
  std::vector<ext2_dx_entry> index;
  for (std::size_t next = 0; next < by_hash.size();) {
    // A hash's lowest bit says that the block before has names with that hash too.
    const bool goes_on = next > 0 && by_hash[next - 1].first == by_hash[next].first;
    index.push_back({by_hash[next].first | (goes_on ? 1 : 0), next_block_of(blocks)});
    std::vector<FolderEntry> leaf;
    for (std::size_t size = 0; next < by_hash.size(); ++next) {
      size += entry_size(*by_hash[next].second);
      if (size > kBlockSize) break;
      leaf.push_back(*by_hash[next].second);
    }
    append_block(blocks, encode_entries(leaf));
  }
  return index;
}

std::string encode_extent_node(std::span<const Run> runs, std::size_t room, std::uint16_t depth) {
  std::string node;
  append_record(node, ext3_extent_header{EXT3_EXT_MAGIC, static_cast<std::uint16_t>(runs.size()),
                                         static_cast<std::uint16_t>(room), depth, 0});
  for (const Run& run : runs) {
    if (depth == 0) {
      append_record(node, ext3_extent{run.in_file, static_cast<std::uint16_t>(run.count), 0, run.on_disk});
    } else {
      append_record(node, ext3_extent_idx{run.in_file, run.on_disk, 0, 0});
    }
  }
  return node;
}

}  // namespace

std::string encode_folder(std::uint32_t inode, std::uint32_t parent, std::vector<FolderEntry> entries,
                          const HashSeed& seed) {
  const std::array<FolderEntry, 2> dots{{{".", inode, S_IFDIR}, {"..", parent, S_IFDIR}}};
  std::size_t size = kDotsSize;
  for (const FolderEntry& entry : entries) size += entry_size(entry);
  std::string blocks;
  if (size <= kBlockSize) {
    entries.insert(entries.begin(), dots.begin(), dots.end());
    append_block(blocks, encode_entries(entries));
    return blocks;
  }

  blocks.resize(kBlockSize);
  std::vector<ext2_dx_entry> index = append_leaves(blocks, entries, seed);
  // Two levels reach 3.8 million of the longest names, which is more than an image may have.
  const bool is_deep =
      index.size() > (kBlockSize - kDotsSize - sizeof(ext2_dx_root_info)) / sizeof(ext2_dx_entry);
  if (is_deep) {
    const std::string head = encode_entries(std::array<FolderEntry, 1>{});
    const std::vector<ext2_dx_entry> leaves = std::exchange(index, {});
    for (std::span rest(leaves); !rest.empty();) {
      const auto part = rest.first(std::min(rest.size(), index_room_after(head)));
      index.push_back({part.front().hash, next_block_of(blocks)});
      append_block(blocks, encode_index(head, part));
      rest = rest.subspan(part.size());
    }
  }
  std::string root = encode_entries(dots);
  append_record(root, ext2_dx_root_info{.hash_version = EXT2_HASH_HALF_MD4,
                                        .info_length = sizeof(ext2_dx_root_info),
                                        .indirect_levels = static_cast<std::uint8_t>(is_deep)});
  root = encode_index(root, index);
  return blocks.replace(0, root.size(), root);
}

ExtentTree write_extent_tree(const Runs& content, BlockWriter& writer) {
  ExtentTree tree;
  Runs level = content;
  std::uint16_t depth = 0;
  for (; level.size() > kExtentsInInode; ++depth) {
    const Runs lower = std::exchange(level, {});
    for (std::span rest(lower); !rest.empty();) {
      const auto part = rest.first(std::min(rest.size(), kExtentsInBlock));
      const Run block = writer.add(encode_extent_node(part, kExtentsInBlock, depth)).at(0);
      level.push_back({part.front().in_file, block.on_disk, 1});
      tree.blocks.push_back(block);
      rest = rest.subspan(part.size());
    }
  }
  tree.root = encode_extent_node(level, kExtentsInInode, depth);
  return tree;
}

}  // namespace paddock::image
