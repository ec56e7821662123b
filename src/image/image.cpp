#include "image/image.h"

namespace paddock::image {

std::vector<fs::path> Image::disks() const {
  std::vector<fs::path> all{disk()};
  for (std::size_t number = 1; number <= manifest.layers; ++number) all.push_back(layer(number));
  return all;
}

std::optional<Image> open_image(fs::path folder) {
  Image image{.folder = std::move(folder)};
  const auto manifest = sys::read_file_if_exists(image.manifest_file());
  if (!manifest) return std::nullopt;
  image.manifest = sys::decode<Manifest>(*manifest);
  // The cache is shared with other releases.
  if (image.manifest.version != kManifestVersion) return std::nullopt;
  return image;
}

}  // namespace paddock::image
