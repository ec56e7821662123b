#include "api/native/openapi.h"

#include "api/native/errors.h"
#include "api/native/openapi_files.h"
#include "api/native/routes.h"

namespace paddock::api::native {

namespace {

void merge_into(json::value& whole, const json::value& part) {
  if (!whole.is_object()) {
    whole = part;
    return;
  }
  for (const auto& item : part.as_object()) merge_into(whole.as_object()[item.key()], item.value());
}

}  // namespace

const json::value& openapi_document() {
  static const json::value document = [] {
    json::value whole;
    for (const auto& [name, text] : embedded::openapi_files) merge_into(whole, sys::parse_json(text));
    return whole;
  }();
  return document;
}

Task<http::Response> get_openapi(const Call& /*call*/) { co_return json_response(200, openapi_document()); }

// Only the operations of SPACE's supported contract.
Task<http::Response> get_supported_openapi(const Call& /*call*/) {
  json::value document = openapi_document();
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
