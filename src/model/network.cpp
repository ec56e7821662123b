#include "model/network.h"

template <>
paddock::json::value paddock::sys::to_json(const paddock::model::NetworkPolicy& value) {
  json::object object;
  object["rules"] = to_json(value.rules);
  object["passthrough"] = to_json(value.passthrough);
  object["credentials"] = to_json(value.credentials);
  if (!value.header_rules.empty()) object["header_rules"] = to_json(value.header_rules);
  if (value.proxy) object["proxy"] = to_json(value.proxy);
  if (!value.workload_tokens.empty()) object["workload_tokens"] = to_json(value.workload_tokens);
  return object;
}
