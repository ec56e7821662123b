#pragma once

#include "api/e2b/wire.h"

// Each is in the file of its name.
namespace paddock::api::e2b {

std::span<const Route> network_routes();
std::span<const Route> sandbox_routes();
std::span<const Route> snapshot_routes();
std::span<const Route> history_routes();
std::span<const Route> secret_routes();

}  // namespace paddock::api::e2b
