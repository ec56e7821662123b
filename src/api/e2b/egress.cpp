#include "api/e2b/egress.h"

namespace paddock::api::e2b {

model::NetworkPolicy parse_new_egress(const json::object& body) {
  for (const char* option : {"allow_internet_access", "iam"}) {
    if (body.contains(option) && body.at(option) != json::value(true)) return {};
  }
  if (body.contains("network")) return {};
  return {.rules = {{model::Action::allow, model::kPublicProfile}}};
}

void describe_egress(const model::NetworkPolicy& policy, json::object& details) {
  details["allowInternetAccess"] = !policy.rules.empty();
}

}  // namespace paddock::api::e2b
