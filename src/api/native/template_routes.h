#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

std::span<const Route> template_routes();
std::span<const Route> build_routes();
std::span<const Route> pool_routes();

// In lower case, as names are stored.
std::string template_in_path(const Call& call);

}  // namespace paddock::api::native
