#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

inline std::span<const Route> volume_routes() { return {}; }

// A create's `volume_mounts`, which may be null, and the same as a sandbox shows it.
inline std::vector<model::VolumeMount> parse_volume_mounts(const json::value& /*source*/) { return {}; }
inline json::array mounts_view(const std::vector<model::VolumeMount>& /*mounts*/) { return {}; }

}  // namespace paddock::api::native
