#pragma once

#include "cli/client.h"
#include "cli/options.h"
#include "model/network.h"

namespace paddock::cli {

// The policy document that the flags ask for, or null if there are none.
Task<json::value> policy_from(ApiClient& api, const NetworkOptions& options);

// Tells on stderr of the log's entries with this verdict, and of the flags that would have allowed them.
Task<> tell_of_egress(ApiClient& api, std::string sandbox_id, model::Verdict verdict);
Task<> tell_of_build_egress(ApiClient& api, std::string build_id, model::Verdict verdict);

}  // namespace paddock::cli
