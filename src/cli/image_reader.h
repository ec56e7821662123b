#pragma once

#include "cli/image_source.h"
#include "model/recipe.h"
#include "sys/process.h"

namespace paddock::cli {

// Gets an image's blobs with skopeo, which runs as the user, with the user's logins and settings.
class ImageReader {
 public:
  // `scratch` is a folder that outlasts the use of the blobs.
  ImageReader(Loop& loop, ImageSource source, bool verifies_tls, fs::path scratch);

  // Tells of each blob as soon as its file is whole, and of some more than once.
  using BlobHandler = std::function<void(const std::string& digest, const fs::path& file)>;
  Task<model::ImageBlobs> read(const BlobHandler& handle);
  // How much skopeo has written so far.
  std::uint64_t bytes_copied() const { return bytes_copied_; }

 private:
  Task<model::ImageBlobs> read_in_place(const BlobHandler& handle);
  Task<> copy_archive();
  Task<> copy(std::string transport, fs::path path);
  Task<> watch_copies(const BlobHandler& handle);
  void look_at_copies(const BlobHandler& handle);
  Task<> run_skopeo(std::vector<std::string> arguments, std::string transport, fs::path path,
                    fs::path output);
  Task<> run(std::vector<std::string> argv, fs::path input, fs::path output);
  Error explain(std::string_view words) const;

  Loop& loop_;
  ImageSource source_;
  bool verifies_tls_;
  fs::path scratch_;
  fs::path copies_;
  std::uint64_t bytes_copied_ = 0;
};

}  // namespace paddock::cli
