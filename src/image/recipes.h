#pragma once

#include "image/image.h"

namespace paddock::image {

// How a built-in template is made.
struct BuiltInRecipe {
  std::string name;
  std::shared_ptr<const BuiltInRecipe> beneath;  // If it is a layer on that one's disk.
  std::vector<std::string> command;              // It writes the files to stdout, as a tar archive.
  Manifest manifest;
  bool has_modules_layer = false;

  // In the cache. It changes with anything that goes into the template, but for Debian's updates.
  std::string folder_name() const;
};

// Throws unless it is one of `model::kBuiltInTemplates`.
BuiltInRecipe recipe_of(std::string_view name);

}  // namespace paddock::image
