#include "api/native/errors.h"

namespace paddock::api::native {
namespace {

struct Mapping {
  int status;
  const char* code;
  const char* data_plane_code;
  bool retryable;
};

Mapping mapping_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
      return {400, "invalid_request", "invalid_request", false};
    case ErrorKind::unauthorized:
      return {401, "unauthorized", "unauthorized", false};
    case ErrorKind::forbidden:
      return {403, "forbidden", "forbidden", false};
    case ErrorKind::not_found:
      return {404, "not_found", "not_found", false};
    case ErrorKind::wrong_method:
      return {405, "invalid_request", "invalid_request", false};
    case ErrorKind::conflict:
      return {409, "conflict", "conflict", false};
    case ErrorKind::busy:
      return {409, "conflict", "conflict", true};
    case ErrorKind::idempotency_conflict:
      return {409, "idempotency_conflict", "conflict", false};
    case ErrorKind::failed_precondition:
      return {412, "failed_precondition", "upstream_error", false};
    case ErrorKind::too_large:
      return {413, "invalid_request", "invalid_request", false};
    case ErrorKind::wrong_media_type:
      return {415, "invalid_request", "invalid_request", false};
    case ErrorKind::wrong_shape:
      return {422, "invalid_request", "invalid_request", false};
    case ErrorKind::rate_limited:
      return {429, "rate_limited", "rate_limited", true};
    case ErrorKind::quota_exceeded:
      return {429, "quota_exceeded", "quota_exceeded", false};
    case ErrorKind::no_capacity:
      return {503, "capacity_unavailable", "service_unavailable", true};
    case ErrorKind::not_ready:
      return {503, "service_unavailable", "not_ready", true};
    case ErrorKind::unavailable:
    case ErrorKind::timed_out:
      return {503, "service_unavailable", "stream_unavailable", true};
    case ErrorKind::protocol:
      return {409, "conflict", "upstream_error", false};
    case ErrorKind::internal:
      break;
  }
  return {500, "internal", "internal", true};
}

json::object describe(const Error& error, const char* code, bool with_empty_details) {
  json::object body{
      {"code", code}, {"message", error.what()}, {"retryable", mapping_of(error.kind()).retryable}};
  json::array details;
  for (const auto& [key, value] : error.details()) details.push_back({{"key", key}, {"value", value}});
  if (with_empty_details || !details.empty()) body["details"] = std::move(details);
  return body;
}

http::Response error_response(const Error& error, const json::value& body) {
  const int status = mapping_of(error.kind()).status;
  http::Response response = json_response(status, body);
  if (error.kind() == ErrorKind::rate_limited || status == 503)
    response.headers.add("retry-after", error.kind() == ErrorKind::not_ready ? "2" : "1");
  if (status == 401) response.headers.add("www-authenticate", "Bearer");
  return response;
}

}  // namespace

http::Response management_error(const Error& error, std::string_view request_id) {
  json::object body = describe(error, mapping_of(error.kind()).code, true);
  body["request_id"] = request_id;
  return error_response(error, body);
}

http::Response data_plane_error(const Error& error) {
  return error_response(
      error, json::object{{"error", describe(error, mapping_of(error.kind()).data_plane_code, false)}});
}

const char* code_of(ErrorKind kind) { return mapping_of(kind).code; }

json::object error_frame(const Error& error) { return describe(error, "backend_stream_error", false); }

}  // namespace paddock::api::native
