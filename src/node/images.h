#pragma once

#include "image/cache.h"
#include "model/workshop.h"
#include "node/storage.h"

// Tenants' images, as pins.
namespace paddock::node {

// Not for a built-in template. A release's is put together from its stage if it is absent.
Task<image::Image> find_image(Storage& storage, model::TemplateSource source, const image::Progress& report);

struct ImageOrder {
  std::string tenant;
  std::vector<fs::path> layers;
  std::optional<model::Stage> beneath;
  std::uint64_t max_bytes = 0;
};

// See `model::Workbench::convert`.
Task<std::optional<model::Stage>> convert_image(Storage& storage, ImageOrder order, blob::Holds::Hold& hold,
                                                const image::Progress& report);

}  // namespace paddock::node
