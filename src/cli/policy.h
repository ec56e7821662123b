#pragma once

#include "cli/client.h"
#include "cli/options.h"

namespace paddock::cli {

// The policy document that the flags ask for, or null if there are none.
Task<json::value> policy_from(ApiClient& api, const NetworkOptions& options);

// Names on stderr what the sandbox was refused, and the flags that would have allowed it.
Task<> tell_denials(ApiClient& api, std::string sandbox_id);

}  // namespace paddock::cli
