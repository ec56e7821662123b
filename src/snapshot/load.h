#pragma once

#include "snapshot/manifest.h"

namespace paddock::snapshot {

// Reads all of a snapshot, and throws about the first chunk that is damaged. It blocks.
void check_chunks(const blob::Chunks& chunks, const std::string& manifest);

// Reads a layer back, chunk by chunk. It all blocks.
class Loader {
 public:
  // Reads the page tables.
  Loader(const blob::Chunks& chunks, const Layer& layer);

  // All of the layer's pages, and those among them that are zeros.
  const sys::Extents& extents() const { return extents_; }
  const sys::Extents& zeros() const { return zeros_; }

  // Writes the layer over an image that is zeros except in `beneath`.
  void load(const sys::Extents& beneath, const sys::Writer& write) const;

  // The same in parts, without the zeros.
  std::size_t parts() const { return parts_.size(); }
  void load_part(std::size_t index, const sys::Writer& write) const;

 private:
  struct Run {
    std::uint64_t offset;
    std::uint32_t first_slot;
    std::uint32_t pages;
  };
  struct Part {
    std::string chunk;
    std::vector<Run> runs;
    std::uint32_t pages = 0;
  };

  // Any number of pages may be the same, and a part's are all in memory during an export.
  static constexpr std::uint32_t kMostPagesInPart = 4 * kPagesPerChunk;

  const blob::Chunks& chunks_;
  sys::Extents extents_;
  sys::Extents zeros_;
  std::vector<Part> parts_;
};

}  // namespace paddock::snapshot
