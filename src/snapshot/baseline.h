#pragma once

#include "snapshot/manifest.h"

namespace paddock::snapshot {

// A disk or a memory, standing still.
struct Pages {
  std::uint64_t size = 0;
  sys::Extents extents;    // All that may differ from what lies beneath.
  sys::Extents unchanged;  // Known to be as in the baseline, and so never read.
  sys::Reader read;
};

// All the data in a file.
Pages pages_in(sys::Fd file);

// The layer that a new one is compared with. When the layer has grown wasteful, by many small changes, its
// thinly used chunks count as lost. Their pages are then stored again, together, which merges the history.
class Baseline {
 public:
  using Visitor = std::function<void(std::uint64_t offset, std::string_view page,
                                     const sys::KeyedHash::Value& fingerprint, const PageEntry* same)>;

  // With an empty layer, every page is new.
  Baseline(const blob::Chunks& chunks, Layer layer);

  const Layer& layer() const { return layer_; }
  // Whether it has every page that it was given. Only then may a caller fill in `Pages::unchanged`.
  bool is_whole() const { return lost_.empty() && !layer_.tables.empty(); }
  std::vector<PageEntry> table(std::uint64_t number) const { return read_table(chunks_, layer_, number); }

  // Reads `wanted`, which lies in the stretch of `table`, in order. `same` is set if a page has not changed.
  void compare(const Pages& pages, const sys::Extents& wanted, const std::vector<PageEntry>& table,
               const Visitor& visit) const;

  // Copies the pages that have changed into `file`, and returns what stands in for `pages` from then on.
  Pages set_aside(const Pages& pages, sys::Fd file) const;

 private:
  const blob::Chunks& chunks_;
  Layer layer_;
  std::string fingerprint_key_;
  std::set<PageEntry::ChunkName> lost_;
};

}  // namespace paddock::snapshot
