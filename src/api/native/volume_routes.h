#pragma once

#include <span>
#include <vector>

#include "api/native/routes.h"

namespace paddock::api::native {

std::span<const Route> volume_routes();

// A create's `volume_mounts`, which may be null, and the same as a sandbox shows it.
std::vector<model::VolumeMount> parse_volume_mounts(const json::value& source);
json::array mounts_view(const std::vector<model::VolumeMount>& mounts);

}  // namespace paddock::api::native
