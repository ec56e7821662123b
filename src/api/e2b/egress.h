#pragma once

#include "api/call.h"
#include "model/network.h"

// E2B's options about outbound traffic.
namespace paddock::api::e2b {

// From a create's body: `network`, `allow_internet_access` and `iam`.
model::NetworkPolicy parse_new_egress(const json::object& body);
// From the body of a network update.
model::NetworkPolicy parse_egress_update(const json::object& body);

// Adds `allowInternetAccess` to a sandbox's details, and the outbound options to its `network`.
void describe_egress(const Call& call, const model::NetworkPolicy& policy, json::object& details);

}  // namespace paddock::api::e2b
