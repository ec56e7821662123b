// What passes for an image's name goes on skopeo's command line.

#include "node/image_reference.h"

#include "sys/error.h"
#include "sys/text.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using paddock::node::ImageReference;
  ImageReference image;
  try {
    image = ImageReference::parse(std::string_view(reinterpret_cast<const char*>(data), size));
  } catch (const paddock::Error&) {
    return 0;
  }
  const std::string text = image.text();
  if (!paddock::sys::is_word(text, "._-/:@") || text.find("/.") != std::string::npos) std::abort();
  if (ImageReference::parse(text) != image) std::abort();
  return 0;
}
