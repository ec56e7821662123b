#pragma once

#include <cstdint>

#include "sys/files.h"

namespace paddock::image {

class BlockStore;
struct Node;

// An empty, sparse disk for a sandbox to write to.
void make_scratch_disk(const fs::path& path, std::uint64_t size);

// Makes a filesystem, for reading only, around the content that `store` has. What no file uses is given back
// to the host.
void write_filesystem(const Node& root, BlockStore& store);

}  // namespace paddock::image
