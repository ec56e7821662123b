#pragma once

#include "image/archive.h"
#include "image/recipes.h"

namespace paddock::image {

// Fills a built-in template's folder from the archive of its root: the disk, the kernel that is on it, and
// the manifest. Given an image beneath, the archive is a layer on that. Blocks.
void write_built_in(const BuiltInRecipe& recipe, const std::optional<Image>& beneath,
                    const TarReader::Source& root, const fs::path& folder);

}  // namespace paddock::image
