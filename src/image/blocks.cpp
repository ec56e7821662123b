#include "image/blocks.h"

#include <cstring>

namespace paddock::image {
namespace {

constexpr std::uint32_t kLongestRun = 32'768;  // What one of ext4's extents holds.

bool is_all_zeros(std::span<const char> block) {
  return block[0] == 0 && std::memcmp(block.data(), block.data() + 1, block.size() - 1) == 0;
}

void extend(Runs& runs, std::uint32_t in_file, std::uint32_t on_disk) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (last.count < kLongestRun && last.in_file + last.count == in_file &&
        last.on_disk + last.count == on_disk) {
      ++last.count;
      return;
    }
  }
  runs.push_back({in_file, on_disk, 1});
}

}  // namespace

BlockStore::BlockStore(const sys::Fd& disk, std::uint64_t max_bytes)
    : disk_(disk),
      bytes_(std::min(max_bytes, kMaxBytes),
             fmt::format("the image unpacks to more than {} MiB", std::min(max_bytes, kMaxBytes) / kMiB)) {}

std::string BlockStore::read(const Runs& runs, std::uint64_t size) const {
  const sys::Reader from_disk = sys::reader_of(sys::Fd(::fcntl(disk_.get(), F_DUPFD_CLOEXEC, 0)));
  std::string content(size + kBlockSize, '\0');
  for (const Run& run : runs) {
    from_disk(run.on_disk * kBlockSize,
              std::span(content).subspan(run.in_file * kBlockSize, run.count * kBlockSize));
  }
  content.resize(size);
  return content;
}

BlockWriter::BlockWriter(BlockStore& store)
    : store_(store), buffer_(BlockStore::kWindowBlocks * kBlockSize, '\0') {}

Runs BlockWriter::add(const Content& content) {
  Runs runs;
  for (std::uint32_t in_file = 0;; ++in_file) {
    const std::span<char> block = std::span(buffer_).subspan(filled_ * kBlockSize, kBlockSize);
    const std::size_t count = content(block);
    if (count == 0) return runs;
    std::memset(block.data() + count, 0, kBlockSize - count);
    if (is_all_zeros(block)) continue;
    if (filled_ == 0) window_ = store_.take_window();
    extend(runs, in_file, window_ + filled_);
    if (++filled_ == BlockStore::kWindowBlocks) flush();
  }
}

Runs BlockWriter::add(std::string_view content) {
  return add([&](std::span<char> block) {
    const std::size_t count = content.copy(block.data(), block.size());
    content.remove_prefix(count);
    return count;
  });
}

void BlockWriter::flush() {
  if (filled_ == 0) return;
  store_.charge(filled_);
  const std::string_view data(buffer_.data(), std::exchange(filled_, 0) * kBlockSize);
  sys::writer_to(store_.disk())(window_ * kBlockSize, data);
  // The device works meanwhile, which leaves little for the final sync.
  ::sync_file_range(store_.disk().get(), static_cast<off_t>(window_ * kBlockSize), std::ssize(data),
                    SYNC_FILE_RANGE_WRITE);
}

}  // namespace paddock::image
