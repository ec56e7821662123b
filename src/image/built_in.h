#pragma once

#include "image/cache.h"
#include "image/image.h"

namespace paddock::image {

constexpr const char* kImagesFolder = "images";  // In the cache.

// One of `model::kBuiltInTemplates`: Debian 13, with the kernel that it boots. It is made on first use, which
// takes a minute or so.
Task<Image> get_built_in(Loop& loop, sys::Workers& workers, fs::path cache_folder, std::string name,
                         Progress report);

// Empty if it has yet to be made. Blocks.
std::optional<Image> find_built_in(const fs::path& cache_folder, std::string_view name);

}  // namespace paddock::image
