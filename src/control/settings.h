#pragma once

#include <optional>
#include <vector>

#include "control/secret_sources.h"
#include "model/network_rules.h"
#include "model/sandbox.h"

namespace paddock::control {

struct Settings {
  model::Size largest{.cpus = 32, .memory_mib = 8192, .disk_mib = 131072};
  model::Profiles profiles = model::built_in_profiles();
  std::vector<SecretSource> secret_sources;
  Duration egress_log_retention = std::chrono::days(30);
  std::optional<fs::path> secrets_key_file;  // Unset for a server that lives for one command.
};

}  // namespace paddock::control
