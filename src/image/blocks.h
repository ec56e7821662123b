#pragma once

#include "image/allowance.h"
#include "sys/extents.h"

// The data blocks of a disk image, which are written before the filesystem that names them.
namespace paddock::image {

constexpr std::size_t kBlockSize = 4 * kKiB;

// Blocks that follow each other both in a file and on the disk.
struct Run {
  std::uint32_t in_file = 0;
  std::uint32_t on_disk = 0;
  std::uint32_t count = 0;
};
// In the file's order. Between them it has zeros.
using Runs = std::vector<Run>;

// Hands out the disk from its start, a window at a time, to writers on any thread.
class BlockStore {
 public:
  static constexpr std::uint32_t kWindowBlocks = 256;
  // The first window is kept for the superblock and the group descriptors, of which it holds enough for this.
  static constexpr std::uint64_t kMaxBytes = 1024 * kGiB;

  BlockStore(const sys::Fd& disk, std::uint64_t max_bytes);

  const sys::Fd& disk() const { return disk_; }
  // The first block that was never handed out.
  std::uint32_t end() const { return end_; }
  // Counts blocks against the limit.
  void charge(std::uint64_t blocks) { bytes_.take(blocks * kBlockSize); }
  std::uint32_t take_window() { return end_.fetch_add(kWindowBlocks); }
  std::string read(const Runs& runs, std::uint64_t size) const;

 private:
  const sys::Fd& disk_;
  Allowance bytes_;
  std::atomic<std::uint32_t> end_ = kWindowBlocks;
};

// Gathers the blocks of many files into large writes.
class BlockWriter {
 public:
  // Fills the buffer, unless the content ends first, and returns how much it filled.
  using Content = std::function<std::size_t(std::span<char>)>;

  explicit BlockWriter(BlockStore& store);

  // Blocks of zeros are left out.
  Runs add(const Content& content);
  Runs add(std::string_view content);
  void flush();

 private:
  BlockStore& store_;
  std::string buffer_;
  std::uint32_t window_ = 0;
  std::uint32_t filled_ = 0;
};

}  // namespace paddock::image
