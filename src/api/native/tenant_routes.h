#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

// Tenants, their keys and their audit trails.
std::span<const Route> tenant_routes();

}  // namespace paddock::api::native
