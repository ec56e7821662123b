#pragma once

#include "egress/gateways.h"
#include "image/cache.h"
#include "node/vm.h"

namespace paddock::node {

// What is in a boot snapshot's folder, beside what pins.h names.
constexpr const char* kBootDevicesFile = "devices";
constexpr const char* kBootScratchFile = "scratch.ext4";
constexpr const char* kBootNamesFile = "names";

// Boots the image, starts its apps, and writes it all into `draft`. With no gateways, they get no network.
Task<> capture_boot(Host& host, egress::Gateways* gateways, const image::Image& image, model::Size size,
                    fs::path draft, const image::Progress& report);

}  // namespace paddock::node
