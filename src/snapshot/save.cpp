#include "snapshot/save.h"

#include "sys/workers.h"

namespace paddock::snapshot {
namespace {

constexpr std::uint64_t kWindow = kPagesPerChunk * sys::kPageSize;

std::map<std::uint64_t, sys::Extents> by_table(const sys::Extents& extents) {
  std::map<std::uint64_t, sys::Extents> tables;
  for (sys::Extents& stretch : sys::split_every(kTableSpan, extents))
    tables[stretch.front().offset / kTableSpan] = std::move(stretch);
  return tables;
}

std::uint64_t prefix_of(const sys::KeyedHash::Value& fingerprint) {
  return std::bit_cast<std::array<std::uint64_t, 2>>(fingerprint)[0];
}

std::uint64_t fingerprint_order(const PageEntry& entry) { return prefix_of(entry.fingerprint); }

void count_uses(const std::vector<PageEntry>& entries, int each,
                std::map<PageEntry::ChunkName, std::int64_t>& uses) {
  auto last = uses.end();  // Neighbours are mostly in one chunk.
  for (const PageEntry& entry : entries) {
    if (last == uses.end() || last->first != entry.chunk) last = uses.try_emplace(entry.chunk).first;
    last->second += each;
  }
}

}  // namespace

// Makes one table of a new layer, and the chunks for the pages that have changed in its stretch.
class Saver::TableWriter {
 public:
  TableWriter(Saver& saver, const Baseline& baseline, std::uint64_t number)
      : saver_(saver), baseline_(baseline), start_(number * kTableSpan), before(baseline.table(number)) {}

  void fill(const Pages& pages, const sys::Extents& extents) {
    const sys::Extents trusted = sys::intersect(extents, pages.unchanged);
    baseline_.compare(pages, sys::subtract(extents, trusted), before,
                      std::bind_front(&TableWriter::add, this));
    end_window();
    store(odd_pages_);

    auto kept = trusted.begin();
    for (const PageEntry& entry : before) {
      const std::uint64_t offset = start_ + entry.page * sys::kPageSize;
      while (kept != trusted.end() && kept->end() <= offset) ++kept;
      if (kept != trusted.end() && kept->offset <= offset) after.push_back(entry);
    }
    std::ranges::sort(after, {}, &PageEntry::page);
  }

 private:
  // Pages that have yet to get their chunk.
  struct Pile {
    std::string data;
    std::vector<PageEntry> entries;
  };

  void add(std::uint64_t offset, std::string_view page, const sys::KeyedHash::Value& fingerprint,
           const PageEntry* same) {
    PageEntry entry{.fingerprint = fingerprint,
                    .page = static_cast<std::uint16_t>((offset - start_) / sys::kPageSize)};
    if (same == nullptr) same = twin_in_memory(fingerprint);
    if (same != nullptr) std::tie(entry.chunk, entry.slot) = std::tie(same->chunk, same->slot);
    if (same != nullptr || fingerprint == sys::KeyedHash::Value{}) {
      after.push_back(entry);
      return;
    }
    if (std::exchange(window_number_, offset / kWindow) != offset / kWindow) end_window();
    window_.data.append(page);
    window_.entries.push_back(entry);
  }

  const PageEntry* twin_in_memory(const sys::KeyedHash::Value& fingerprint) const {
    const std::vector<PageEntry>& pages = saver_.new_memory_pages_;
    const auto found = std::ranges::lower_bound(pages, prefix_of(fingerprint), {}, fingerprint_order);
    return found != pages.end() && found->fingerprint == fingerprint ? &*found : nullptr;
  }

  // A window that has mostly changed is a chunk by itself, so that clones of one parent make the same one.
  void end_window() {
    if (window_.entries.size() >= kPagesPerChunk / 2) store(window_);
    if (odd_pages_.entries.size() + window_.entries.size() > kPagesPerChunk) store(odd_pages_);
    odd_pages_.data += window_.data;
    odd_pages_.entries.insert(odd_pages_.entries.end(), window_.entries.begin(), window_.entries.end());
    window_.data.clear();
    window_.entries.clear();
  }

  void store(Pile& pile) {
    if (pile.entries.empty()) return;
    const blob::Chunk chunk = saver_.writer_.write(pile.data);
    new_chunks[chunk.name] = {.bytes = chunk.bytes, .pages = std::ssize(pile.entries)};
    const PageEntry::ChunkName name = from_text(chunk.name);
    for (std::uint16_t slot = 0; PageEntry & entry : pile.entries) {
      entry.chunk = name;
      entry.slot = slot++;
      after.push_back(entry);
      stored.push_back(entry);
    }
    pile.data.clear();
    pile.entries.clear();
  }

  Saver& saver_;
  const Baseline& baseline_;
  std::uint64_t start_;
  std::uint64_t window_number_ = 0;
  Pile window_;
  Pile odd_pages_;

 public:
  const std::vector<PageEntry> before;
  std::vector<PageEntry> after;
  std::vector<PageEntry> stored;
  std::map<std::string, DataChunk> new_chunks;
};

Layer Saver::save(const Pages& pages, const Baseline& baseline, bool is_memory) {
  Layer layer = baseline.layer();
  layer.size = pages.size;
  std::map<std::uint64_t, sys::Extents> stretches = by_table(pages.extents);
  for (const std::uint64_t number : table_numbers(layer)) stretches[number];
  std::erase_if(stretches, [&](const auto& stretch) {
    const auto table = layer.tables.find(std::to_string(stretch.first));
    return table != layer.tables.end() && sys::subtract(stretch.second, pages.unchanged).empty() &&
           table->second.pages * sys::kPageSize == sys::total_length(stretch.second);
  });
  std::multimap<std::uint64_t, std::uint64_t, std::greater<>> by_size;  // So that the threads end together.
  for (const auto& [number, extents] : stretches) by_size.emplace(sys::total_length(extents), number);
  const std::vector<std::pair<std::uint64_t, std::uint64_t>> work(by_size.begin(), by_size.end());

  std::mutex mutex;
  std::map<PageEntry::ChunkName, std::int64_t> uses_gained;
  std::vector<PageEntry> stored;
  sys::for_each_in_parallel(work.size(), [&](std::size_t index) {
    const std::uint64_t number = work[index].second;
    TableWriter table(*this, baseline, number);
    table.fill(pages, stretches.at(number));
    if (table.after == table.before) return;
    const PageTable written = table.after.empty() ? PageTable() : write_table(writer_, table.after);

    const std::scoped_lock lock(mutex);
    layer.tables[std::to_string(number)] = written;
    count_uses(table.before, -1, uses_gained);
    count_uses(table.after, 1, uses_gained);
    new_chunks_.merge(table.new_chunks);
    if (is_memory) stored.insert(stored.end(), table.stored.begin(), table.stored.end());
  });

  uses_gained.erase(PageEntry::ChunkName{});
  for (const auto& [binary_name, gain] : uses_gained) {
    const std::string name = to_text(binary_name);
    if (!layer.chunks.contains(name)) layer.chunks[name] = new_chunks_.at(name);
    layer.chunks[name].used += gain;
  }
  std::erase_if(layer.chunks, [](const auto& chunk) { return chunk.second.used == 0; });
  std::erase_if(layer.tables, [](const auto& table) { return table.second.pages == 0; });

  std::ranges::sort(stored, {}, fingerprint_order);
  new_memory_pages_ = std::move(stored);
  return layer;
}

model::SavedState Saver::finish(const Manifest& manifest, model::Origin origin) {
  const blob::Chunk root = writer_.write(sys::encode(manifest));
  writer_.commit();
  if (!manifest.memory) origin.boot.reset();
  model::SavedState state{.manifest = root.name,
                          .has_memory = manifest.memory.has_value(),
                          .origin = std::move(origin),
                          .size_bytes = root.bytes,
                          .added_bytes = writer_.added_bytes()};
  for (const auto& [name, bytes] : chunks_of(manifest)) state.size_bytes += bytes;
  return state;
}

}  // namespace paddock::snapshot
