#pragma once

#include "image/cache.h"
#include "image/image.h"

namespace paddock::image {

constexpr const char* kImagesFolder = "images";  // In the cache.

// The built-in template: Debian 13 with the usual tools, and the kernel that it boots. It is made on
// first use, which takes a minute or so.
Task<Image> get_base_image(Loop& loop, sys::Workers& workers, fs::path cache_folder, Progress report);

// Empty if it has yet to be made. Blocks.
std::optional<Image> find_base_image(const fs::path& cache_folder);

}  // namespace paddock::image
