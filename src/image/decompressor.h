#pragma once

#include <memory>

#include "image/archive.h"

namespace paddock::image {

// What a layer's file holds, be that plain or in gzip or zstd. The source throws if the file is cut short or
// its checksum is wrong. `file` must outlive it.
TarReader::Source decompressed(const sys::Fd& file);

}  // namespace paddock::image
