#pragma once

#include "sys/files.h"
#include "sys/workers.h"

namespace paddock::image {

// `paddock` must pass this first argument to `converter_main`.
constexpr std::string_view kConverterCommand = "__convert";

struct Conversion {
  std::vector<fs::path> layers;  // OCI layers, the lowest first: tar archives, plain or in gzip or zstd.
  fs::path disk;                 // It is made, and ends up read-only for everyone.
  // For a disk that lies on another: the files go in `kLayerFolder`, and whiteouts stay, in overlayfs's form.
  bool is_layer = false;
  std::uint64_t max_bytes = 0;  // Of what the layers unpack to.
};

// Writes them into an ext4 image, in a jail. False if they make no layer, as their meaning depends on what is
// beneath them. Throws if one is damaged, naming it. The layers' files become read-only. The disk is synced,
// or else removed.
Task<bool> convert(Loop& loop, sys::Workers& workers, Conversion conversion);

int converter_main(std::string_view order);

}  // namespace paddock::image
