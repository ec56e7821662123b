#include "node/memory_images.h"

#include <fcntl.h>

namespace paddock::node {

std::shared_ptr<const engine::MemoryImage> load_memory_image(const engine::Engine& engine,
                                                             const fs::path& file) {
  const auto image = std::make_shared<engine::MemoryImage>();
  image->memory = sys::open_file(file, O_RDONLY);
  image->extents = sys::data_extents(image->memory);
  if (engine.maps_read_only_files()) {
    image->memory_file = file;
    return image;
  }
  // A jail can open any descriptor that it is given for writing. Only a seal stops that.
  sys::Fd copy = sys::make_memory_file("memory");
  sys::copy_sparse(image->memory.get(), copy.get());
  sys::seal(copy);
  image->memory = std::move(copy);
  return image;
}

}  // namespace paddock::node
