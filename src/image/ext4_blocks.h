#pragma once

#include <array>

#include "image/blocks.h"

// Folders and extent trees, each made in one go. libext2fs adds names one by one, in quadratic time.
namespace paddock::image {

using HashSeed = std::array<std::uint32_t, 4>;

struct FolderEntry {
  std::string_view name;
  std::uint32_t inode = 0;
  std::uint32_t mode = 0;
};

// With an index by the half-MD4 hash, if it is more than one block.
std::string encode_folder(std::uint32_t inode, std::uint32_t parent, std::vector<FolderEntry> entries,
                          const HashSeed& seed);

struct ExtentTree {
  std::string root;  // For the inode.
  Runs blocks;       // The rest of the tree.
};

ExtentTree write_extent_tree(const Runs& content, BlockWriter& writer);

}  // namespace paddock::image
