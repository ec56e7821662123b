#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/defaults.h"
#include "model/network.h"
#include "sys/files.h"
#include "sys/json.h"

namespace paddock::image {

constexpr int kManifestVersion = 2;
// A layer's disk has its files here, as overlayfs keeps an upper folder.
constexpr const char* kLayerFolder = "upper";
constexpr std::size_t kMaxLayers = 2;

struct Manifest {
  int version = kManifestVersion;
  std::string id;  // Random, so no other build has it, even of the same files.
  std::string digest;
  std::size_t layers = 0;  // Disks that lie on the root's.
  model::Defaults defaults;
  // Run before a VM is captured or pooled, so that their files are cached and their code is translated.
  std::vector<std::vector<std::string>> warm_up;
  std::vector<model::App> apps;
  // What the apps may reach while they start.
  std::string tenant;
  model::NetworkPolicy network;
};
BOOST_DESCRIBE_STRUCT(Manifest, (), (version, id, digest, layers, defaults, warm_up, apps, tenant, network))

// A finished template, in the cache or among the pins. Nothing in its folder ever changes, so images share
// files by hard links.
struct Image {
  fs::path folder;
  Manifest manifest;

  fs::path manifest_file() const { return folder / "manifest.json"; }
  fs::path disk() const { return folder / "root.ext4"; }
  // From 1.
  fs::path layer(std::size_t number) const { return folder / fmt::format("layer{}.ext4", number); }
  // The lowest first.
  std::vector<fs::path> disks() const;
  fs::path kernel() const { return folder / "vmlinux"; }
  fs::path modules() const { return folder / "modules"; }  // Those that the agent loads.
  // Only the base template has this: all its kernel's modules, as a layer for images that have none.
  fs::path modules_layer() const { return folder / "modules.tar"; }
};

// Empty unless the folder has a manifest. It blocks.
std::optional<Image> open_image(fs::path folder);

}  // namespace paddock::image
