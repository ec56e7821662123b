#include "api/e2b/wire.h"

#include "sys/log.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

// The SDKs give a request 60 s.
constexpr Duration kOperationPatience = 55s;

}  // namespace

Task<json::object> read_object(const Call& call) {
  const std::string text = co_await call.request.read_body(kMaxBody);
  json::value body = sys::trim(text).empty() ? json::value() : sys::parse_json(text);
  if (body.is_null()) co_return json::object();
  if (!body.is_object()) throw Error(ErrorKind::invalid, "the body must be a JSON object");
  co_return std::move(body.get_object());
}

std::optional<std::int64_t> query_number(const Call& call, const std::string& name) {
  const std::optional<std::string> text = call.query(name);
  if (!text) return std::nullopt;
  const auto number = sys::parse_number<std::int64_t>(*text);
  if (number.value_or(-1) < 0) throw Error(ErrorKind::invalid, "`{}` must be a whole number", name);
  return number;
}

std::string sandbox_in_path(const Call& call) {
  const std::string& text = call.parameters.find("sandbox_id")->second;
  std::optional<std::string> id = model::parse_sandbox_id(text);
  if (!id) throw Error(ErrorKind::not_found, "there is no sandbox {}", sys::quote(text));
  return std::move(*id);
}

model::IdempotencyKey key_of(const Call& call, std::string_view content) {
  if (call.request.headers.find("idempotency-key")) return call.idempotency_key(content);
  return {.tenant = call.tenant};
}

Task<model::Operation> succeed(const Call& call, control::OperationStatus status) {
  const std::string id = status.operation.id;
  if (!status.operation.completed_at)
    status = co_await call.services.operations.wait(call.tenant, id, after(kOperationPatience));
  const model::Operation& operation = status.operation;
  if (operation.problem) throw operation.problem->to_error();
  if (operation.state == model::OperationState::canceled)
    throw Error(ErrorKind::not_found, "sandbox {} was deleted meanwhile", operation.sandbox_id);
  if (!operation.completed_at) {
    // After a 503 or a 504 the SDKs would try again, and time out with no word of why.
    throw Error(ErrorKind::not_ready, "the {} of sandbox {} is still under way{}{}",
                model::verb_of(operation.kind), model::compact_id(operation.sandbox_id),
                status.progress.empty() ? "" : ": ", status.progress)
        .with("e2b_status", "500");
  }
  co_return operation;
}

Task<model::Operation> act(const Call& call, std::string id, model::OperationKind kind, model::Order order) {
  const model::IdempotencyKey key = {.tenant = call.tenant};
  control::OperationStatus status = co_await call.services.lifecycle.request(key, id, kind, std::move(order));
  co_return co_await succeed(call, std::move(status));
}

http::Response page_response(const Paging& paging, json::array items,
                             const std::optional<std::string>& next_position) {
  http::Response response = json_response(200, json::value(std::move(items)));
  if (next_position) response.headers.add("x-next-token", paging.cursor_for(*next_position));
  return response;
}

bool is_preflight(const http::Request& request) {
  return request.method == "OPTIONS" && request.headers.find("access-control-request-method");
}

http::Response answer_preflight(const http::Request& request) {
  http::Response response = no_content();
  response.headers.add("access-control-allow-methods", "GET, POST, PUT, PATCH, DELETE");
  response.headers.add("access-control-allow-headers", "*, authorization");
  response.headers.add("access-control-max-age", "7200");
  allow_any_origin(request, response);
  return response;
}

void allow_any_origin(const http::Request& request, http::Response& response) {
  if (!request.headers.find("origin")) return;
  response.headers.set("access-control-allow-origin", "*");
  response.headers.set("access-control-expose-headers", "*");
}

Error as_error(const std::exception& failure, std::string_view request_id) {
  Error error = model::Problem::from(failure).to_error();
  if (error.kind() == ErrorKind::internal) log::error("request {} failed: {}", request_id, error.what());
  return error;
}

int status_of(const Error& error) {
  if (const auto status = sys::parse_number<int>(error.detail("e2b_status"))) return *status;
  switch (error.kind()) {
    case ErrorKind::invalid:
    case ErrorKind::wrong_shape:
    case ErrorKind::wrong_media_type:
    case ErrorKind::failed_precondition:
      return error.detail("reason") == "disk_full" ? 507 : 400;
    case ErrorKind::unauthorized:
      return 401;
    case ErrorKind::forbidden:
      return 403;
    case ErrorKind::not_found:
      return 404;
    case ErrorKind::wrong_method:
      return 405;
    case ErrorKind::conflict:
    case ErrorKind::busy:
    case ErrorKind::idempotency_conflict:
      return 409;
    case ErrorKind::too_large:
      return 413;
    case ErrorKind::rate_limited:
    case ErrorKind::quota_exceeded:
      return 429;
    case ErrorKind::no_capacity:
    case ErrorKind::not_ready:
    case ErrorKind::unavailable:
    case ErrorKind::timed_out:
      return 503;
    case ErrorKind::protocol:
    case ErrorKind::internal:
      break;
  }
  return 500;
}

http::Response error_response(const Error& error) {
  const int status = status_of(error);
  json::object body{{"code", status}, {"message", error.what()}};
  if (!error.detail("e2b_code").empty()) body["error_code"] = error.detail("e2b_code");
  http::Response response = json_response(status, body);
  if (error.kind() == ErrorKind::rate_limited) response.headers.add("retry-after", "1");
  return response;
}

}  // namespace paddock::api::e2b
