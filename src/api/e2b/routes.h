#pragma once

#include "api/e2b/wire.h"

// Each is in the file of its name.
namespace paddock::api::e2b {

std::span<const Route> network_routes();
std::span<const Route> sandbox_routes();
std::span<const Route> snapshot_routes();
std::span<const Route> history_routes();
std::span<const Route> secret_routes();
std::span<const Route> build_routes();
std::span<const Route> template_routes();
std::span<const Route> volume_content_routes();
std::span<const Route> volume_routes();

}  // namespace paddock::api::e2b
