#pragma once

#include <string>
#include <string_view>

namespace paddock::node {

// An image in a registry. It can name nothing else: no other transport, no option and no local path.
struct ImageReference {
  bool operator==(const ImageReference&) const = default;

  // Takes [docker://][HOST[:PORT]/]PATH[:TAG][@DIGEST], with Docker's defaults. Throws about anything else.
  static ImageReference parse(std::string_view text);

  ImageReference at(std::string new_digest) const;
  // In full. A digest wins over a tag.
  std::string text() const;

  std::string registry;  // With its port, if it has one.
  std::string path;
  std::string tag;  // Empty beside a digest.
  std::string digest;
};

}  // namespace paddock::node
