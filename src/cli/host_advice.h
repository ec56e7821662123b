#pragma once

#include <vector>

#include "cli/requirements.h"

namespace paddock::cli {

// The settings that Firecracker recommends for a host that runs mutually hostile guests, as far as they can
// be read. `root` is "/" outside tests.
std::vector<Requirement> check_production_settings(const fs::path& root);

}  // namespace paddock::cli
