#pragma once

#include "api/route.h"

namespace paddock::api {

// What every request with an API key goes through: its key, its role, its tenant's limits and the audit
// trail. Returns the route's answer, whose stream ends when the key is revoked.
Task<http::Response> answer_with_key(const Route& route, Call& call, std::string_view key);
// The same for `call.caller`, who is known by a token that its key was given.
Task<http::Response> answer_for_caller(const Route& route, Call& call);

std::string request_id_of(const http::Request& request);

// Records the request, unless it is a successful look at records.
void audit_request(const Route& route, const Call& call, const http::Response& response,
                   const std::string& request_id);

}  // namespace paddock::api
