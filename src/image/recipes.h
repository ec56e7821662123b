#pragma once

#include "image/image.h"

namespace paddock::image {

// How a built-in template is made.
struct BuiltInRecipe {
  std::string name;
  std::vector<std::string> command;  // mmdebstrap, which writes the root as a tar archive to stdout.
  Manifest manifest;
  bool has_modules_layer = false;

  // In the cache. It changes with anything that goes into the template, but for Debian's updates.
  std::string folder_name() const;
};

// Throws unless it is one of `model::kBuiltInTemplates`.
BuiltInRecipe recipe_of(std::string_view name);

}  // namespace paddock::image
