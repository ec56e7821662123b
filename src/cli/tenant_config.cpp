#include "cli/config.h"
#include "cli/setters.h"

namespace paddock::cli {

Setters tenant_setters(Config& config) {
  model::TenantLimits& limits = config.control.new_tenants;
  const auto at_least = [](std::optional<std::int64_t>& limit, std::int64_t least) {
    return optional_setting(
        limit, [least](std::int64_t& value) { return number_setting(value, least, model::kLargestLimit); });
  };
  return {
      {"tenants.sandboxes", at_least(limits.sandboxes, 0)},
      {"tenants.memory_mib", at_least(limits.memory_mib, 0)},
      {"tenants.storage_mib", at_least(limits.storage_mib, 0)},
      {"tenants.requests_per_second", at_least(limits.requests_per_second, 1)},
      {"tenants.concurrent_requests", at_least(limits.concurrent_requests, 1)},
      {"tenants.concurrent_starts", at_least(limits.concurrent_starts, 1)},
  };
}

}  // namespace paddock::cli
