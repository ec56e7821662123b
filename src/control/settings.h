#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "control/secret_sources.h"
#include "model/network_rules.h"
#include "model/sandbox.h"
#include "model/tenant.h"

namespace paddock::control {

// How long things are kept. Unset: until their user deletes them.
struct Expiry {
  std::optional<Duration> suspended;
  std::optional<Duration> snapshots;
  Duration logs = std::chrono::days(30);  // Operations, their events, the egress log and the audit trail.
};

struct IamSettings {
  std::string issuer = "http://localhost";  // The server's URL.
  Duration token_lifetime = 10min;
};

struct Settings {
  model::Size largest{.cpus = 32, .memory_mib = 8192, .disk_mib = 131072};
  model::Profiles profiles = model::built_in_profiles();
  std::vector<SecretSource> secret_sources;
  IamSettings iam;
  Expiry expiry;
  model::TenantLimits new_tenants{
      .requests_per_second = 200, .concurrent_requests = 1000, .concurrent_starts = 4};
  std::size_t builds_at_once = std::max(1U, std::thread::hardware_concurrency() / 2);
  Duration build_patience = 2h;
  std::uint32_t largest_image_mib = 64 * 1024;
  std::optional<fs::path> secrets_key_file;  // Unset for a server that lives for one command.
};

}  // namespace paddock::control
