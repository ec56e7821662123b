#pragma once

#include <optional>
#include <vector>

#include "control/secret_sources.h"
#include "model/network_rules.h"
#include "model/sandbox.h"

namespace paddock::control {

// How long things are kept. Unset: until their user deletes them.
struct Expiry {
  std::optional<Duration> suspended;
  std::optional<Duration> snapshots;
  Duration logs = std::chrono::days(30);  // Operations, their events, and the egress log.
};

struct Settings {
  model::Size largest{.cpus = 32, .memory_mib = 8192, .disk_mib = 131072};
  model::Profiles profiles = model::built_in_profiles();
  std::vector<SecretSource> secret_sources;
  Expiry expiry;
  std::optional<fs::path> secrets_key_file;  // Unset for a server that lives for one command.
};

}  // namespace paddock::control
