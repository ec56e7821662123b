#pragma once

#include "api/paging.h"
#include "api/route.h"

// What all of E2B's control plane has in common on the wire.
namespace paddock::api::e2b {

// The SDKs turn features on by this.
constexpr const char* kEnvdVersion = "0.6.13";

// An empty body is an empty object, and the content type does not matter.
Task<json::object> read_object(const Call& call);
template <class Body>
Task<Body> read_as(const Call& call) {
  co_return sys::from_json<Body>(co_await read_object(call));
}

// A query's whole number. Throws about anything else.
std::optional<std::int64_t> query_number(const Call& call, const std::string& name);

// One that is no sandbox's id is not found either.
std::string sandbox_in_path(const Call& call);
// The request's own, if it has one.
model::IdempotencyKey key_of(const Call& call, std::string_view content = "");

// Waits for it as long as the SDKs do, and throws unless it has then succeeded.
Task<model::Operation> succeed(const Call& call, control::OperationStatus status);
// The same for an action that it first requests.
Task<model::Operation> act(const Call& call, std::string id, model::OperationKind kind, model::Order order);

inline Paging paging_of(const Call& call, std::string_view collection) {
  return {call, collection, "nextToken"};
}
http::Response page_response(const Paging& paging, json::array items,
                             const std::optional<std::string>& next_position);
inline http::Response no_content() { return {.status = 204}; }

// The SDKs also run in browsers. No cookie opens anything here, so any page may ask.
bool is_preflight(const http::Request& request);
http::Response answer_preflight(const http::Request& request);
void allow_any_origin(const http::Request& request, http::Response& response);

// Logs it, if it is our fault.
Error as_error(const std::exception& failure, std::string_view request_id);
// The detail `e2b_status` overrides the status of the error's kind, and `e2b_code` gives its `error_code`.
int status_of(const Error& error);
http::Response error_response(const Error& error);

}  // namespace paddock::api::e2b
