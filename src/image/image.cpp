#include "image/image.h"

#include <fcntl.h>

#include "sys/extents.h"
#include "sys/ids.h"

namespace paddock::image {

std::optional<Image> open_image(fs::path folder) {
  constexpr std::uint64_t kUuidInSuperblock = 1024 + 0x68;
  Image image{.folder = std::move(folder)};
  const auto manifest = sys::read_file_if_exists(image.manifest_file());
  if (!manifest) return std::nullopt;
  image.manifest = sys::decode<Manifest>(*manifest);
  std::string uuid(16, '\0');
  sys::reader_of(sys::open_file(image.disk(), O_RDONLY))(kUuidInSuperblock, uuid);
  image.id = sys::to_hex(uuid);
  return image;
}

}  // namespace paddock::image
