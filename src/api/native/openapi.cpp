#include "api/native/errors.h"
#include "api/native/openapi.json.h"
#include "api/native/routes.h"

namespace paddock::api::native {

Task<http::Response> get_openapi(const Call& /*call*/) {
  co_return json_response(200, sys::parse_json(embedded::openapi_json));
}

// Only the operations of SPACE's supported contract.
Task<http::Response> get_supported_openapi(const Call& /*call*/) {
  json::value document = sys::parse_json(embedded::openapi_json);
  json::object supported;
  for (const auto& path : document.at("paths").as_object()) {
    for (const auto& operation : path.value().as_object()) {
      if (!operation.value().as_object().contains("x-space-m1-status")) continue;
      if (!supported.contains(path.key())) supported[path.key()].emplace_object();
      supported[path.key()].as_object()[operation.key()] = operation.value();
    }
  }
  document.as_object()["paths"] = std::move(supported);
  co_return json_response(200, document);
}

}  // namespace paddock::api::native
