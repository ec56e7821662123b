#pragma once

#include "model/network.h"

// SPACE's policy document, and our additions to it: rules as text, and `credentials`.
namespace paddock::api::native {

model::NetworkPolicy parse_network_policy(const json::value& document);
json::object view(const model::NetworkPolicy& policy);

}  // namespace paddock::api::native
