#include "snapshot/baseline.h"

#include <unistd.h>

#include "sys/workers.h"

namespace paddock::snapshot {
namespace {

// What opening a chunk costs a reader, in pages.
constexpr std::int64_t kChunkOverhead = 16;

bool is_thin(const DataChunk& chunk) {
  return chunk.used < kPagesPerChunk / 4 || 4 * chunk.used < 3 * chunk.pages;
}

// Whether reading the layer costs half as much again as it would after a merge.
bool is_wasteful(const Layer& layer) {
  std::int64_t used = 0;
  std::int64_t waste = 0;
  for (const auto& [name, chunk] : layer.chunks) {
    used += chunk.used;
    if (is_thin(chunk)) waste += std::max<std::int64_t>(chunk.pages - chunk.used, 0) + kChunkOverhead;
  }
  const std::int64_t unavoidable = kChunkOverhead * std::ssize(layer.tables);  // Each table's last chunk.
  return waste - unavoidable > used / 2 + kPagesPerChunk;
}

bool is_all_zeros(std::string_view page) {
  static constexpr std::array<char, sys::kPageSize> kZeros{};
  return page == std::string_view(kZeros.data(), kZeros.size());
}

}  // namespace

Pages pages_in(sys::Fd file) {
  Pages pages{.size = sys::size_of(file), .extents = sys::data_extents(file)};
  pages.read = sys::reader_of(std::move(file));
  return pages;
}

Baseline::Baseline(const blob::Chunks& chunks, Layer layer)
    : chunks_(chunks), layer_(std::move(layer)), fingerprint_key_(chunks.derive_key("page fingerprint")) {
  const auto is_damaged = [&](const auto& table) {
    return !chunks.seems_whole({table.second.chunk, table.second.bytes});
  };
  if (std::ranges::any_of(layer_.tables, is_damaged)) layer_ = {};
  const bool merging = is_wasteful(layer_);
  for (const auto& [name, chunk] : layer_.chunks) {
    if ((merging && is_thin(chunk)) || !chunks.seems_whole({name, chunk.bytes}))
      lost_.insert(from_text(name));
  }
}

void Baseline::compare(const Pages& pages, const sys::Extents& wanted, const std::vector<PageEntry>& table,
                       const Visitor& visit) const {
  sys::KeyedHash hash(fingerprint_key_);
  std::array<char, 128 * kKiB> buffer;
  auto earlier = table.begin();
  for (const sys::Extents& group : sys::split_every(buffer.size(), wanted)) {
    for (const sys::Extent& extent : group) {
      pages.read(extent.offset, {buffer.data(), extent.length});
      for (std::uint64_t offset = extent.offset; offset < extent.end(); offset += sys::kPageSize) {
        const std::string_view page(&buffer[offset - extent.offset], sys::kPageSize);
        const sys::KeyedHash::Value fingerprint =
            is_all_zeros(page) ? sys::KeyedHash::Value{} : hash.of(page);
        const std::uint64_t number = offset % kTableSpan / sys::kPageSize;
        while (earlier != table.end() && earlier->page < number) ++earlier;
        const bool is_same = earlier != table.end() && earlier->page == number &&
                             earlier->fingerprint == fingerprint && !lost_.contains(earlier->chunk);
        visit(offset, page, fingerprint, is_same ? &*earlier : nullptr);
      }
    }
  }
}

Pages Baseline::set_aside(const Pages& pages, sys::Fd file) const {
  sys::check(::ftruncate(file.get(), static_cast<off_t>(pages.size)), "size a file");
  const sys::Writer write = sys::writer_to(file);
  const std::vector<sys::Extents> stretches =
      sys::split_every(kTableSpan, sys::subtract(pages.extents, pages.unchanged));
  std::vector<sys::Extents> unchanged(stretches.size());

  sys::for_each_in_parallel(stretches.size(), [&](std::size_t index) {
    const std::vector<PageEntry> earlier = table(stretches[index].front().offset / kTableSpan);
    if (earlier.empty()) {
      sys::copy_extents(stretches[index], pages.read, write);
      return;
    }
    std::string run;
    std::uint64_t run_end = 0;
    const auto write_run = [&] {
      if (!run.empty()) write(run_end - run.size(), run);
      run.clear();
    };
    compare(
        pages, stretches[index], earlier,
        [&](std::uint64_t offset, std::string_view page, const auto& /*fingerprint*/, const PageEntry* same) {
          if (same != nullptr) {
            sys::append(unchanged[index], {offset, page.size()});
            return;
          }
          if (offset != run_end || run.size() >= 128 * kKiB) write_run();
          run.append(page);
          run_end = offset + page.size();
        });
    write_run();
  });

  sys::Extents found;
  for (const sys::Extents& stretch : unchanged) {
    for (const sys::Extent& extent : stretch) sys::append(found, extent);
  }
  return {pages.size, pages.extents, sys::unite(pages.unchanged, found), sys::reader_of(std::move(file))};
}

}  // namespace paddock::snapshot
