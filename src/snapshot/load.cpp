#include "snapshot/load.h"

#include "sys/workers.h"

namespace paddock::snapshot {

void check_chunks(const blob::Chunks& chunks, const std::string& manifest) {
  const auto all = chunks_of(read_manifest(chunks, manifest));
  const std::vector<std::pair<std::string, std::uint64_t>> listed(all.begin(), all.end());
  sys::for_each_in_parallel(listed.size(), [&](std::size_t index) { chunks.read(listed[index].first); });
}

Loader::Loader(const blob::Chunks& chunks, const Layer& layer) : chunks_(chunks) {
  std::map<PageEntry::ChunkName, std::size_t> part_numbers;
  for (const std::uint64_t number : table_numbers(layer)) {
    for (const PageEntry& entry : read_table(chunks, layer, number)) {
      const std::uint64_t offset = number * kTableSpan + entry.page * sys::kPageSize;
      sys::append(extents_, {offset, sys::kPageSize});
      if (entry.is_zeros()) {
        sys::append(zeros_, {offset, sys::kPageSize});
        continue;
      }
      const auto [known, is_new] = part_numbers.try_emplace(entry.chunk, parts_.size());
      if (is_new || parts_[known->second].pages == kMostPagesInPart) {
        known->second = parts_.size();
        parts_.push_back({.chunk = to_text(entry.chunk)});
      }
      ++parts_[known->second].pages;
      std::vector<Run>& runs = parts_[known->second].runs;
      const bool goes_on = !runs.empty() &&
                           runs.back().offset + runs.back().pages * sys::kPageSize == offset &&
                           runs.back().first_slot + runs.back().pages == entry.slot;
      if (!goes_on) runs.push_back({offset, entry.slot, 0});
      ++runs.back().pages;
    }
  }
}

void Loader::load_part(std::size_t index, const sys::Writer& write) const {
  const std::string pages = chunks_.read(parts_[index].chunk);
  for (const Run& run : parts_[index].runs)
    write(run.offset,
          std::string_view(pages).substr(run.first_slot * sys::kPageSize, run.pages * sys::kPageSize));
}

void Loader::load(const sys::Extents& beneath, const sys::Writer& write) const {
  sys::for_each_in_parallel(parts_.size(), [&](std::size_t index) { load_part(index, write); });
  sys::copy_extents(sys::intersect(zeros_, beneath), sys::read_zeros, write);
}

}  // namespace paddock::snapshot
