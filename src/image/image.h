#pragma once

#include <string>
#include <vector>

#include "sys/files.h"
#include "sys/json.h"

namespace paddock::image {

constexpr int kManifestVersion = 1;

struct Manifest {
  int version = kManifestVersion;
  std::string digest;  // Of the tar stream that the disk was made from.
  std::string default_user;
  // Run before a VM is captured or pooled, so that their files are cached and their code is translated.
  std::vector<std::vector<std::string>> warm_up;
};
BOOST_DESCRIBE_STRUCT(Manifest, (), (version, digest, default_user, warm_up))

// A finished template in the cache. Nothing in its folder ever changes.
struct Image {
  fs::path folder;
  Manifest manifest;
  std::string id;  // Its filesystem's UUID, which no other build has, even of the same files.

  fs::path manifest_file() const { return folder / "manifest.json"; }
  fs::path disk() const { return folder / "root.ext4"; }
  fs::path kernel() const { return folder / "vmlinux"; }
  fs::path modules() const { return folder / "modules"; }
};

// Empty unless the folder has a manifest. It blocks.
std::optional<Image> open_image(fs::path folder);

}  // namespace paddock::image
