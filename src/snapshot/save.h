#pragma once

#include "snapshot/baseline.h"

namespace paddock::snapshot {

// Stores the layers of one snapshot. It all blocks.
class Saver {
 public:
  Saver(const blob::Chunks& chunks, blob::Holds::Hold& hold) : writer_(chunks, hold) {}

  // Memory comes first. A guest keeps copies of its files there, and the disk then shares those pages.
  Layer save_memory(const Pages& pages, const Baseline& baseline) { return save(pages, baseline, true); }
  Layer save_disk(const Pages& pages, const Baseline& baseline) { return save(pages, baseline, false); }
  blob::Chunk save_file(std::string_view content) { return writer_.write(content); }

  // Returns when all of it is on disk, and says what is stored.
  model::SavedState finish(const Manifest& manifest, model::Origin origin);

 private:
  class TableWriter;

  Layer save(const Pages& pages, const Baseline& baseline, bool is_memory);

  blob::ChunkWriter writer_;
  std::map<std::string, DataChunk> new_chunks_;
  std::vector<PageEntry> new_memory_pages_;  // In the order of their fingerprints.
};

}  // namespace paddock::snapshot
