#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

// What every request with an API key goes through: its key, its role, its tenant's limits and the audit
// trail. Returns the route's answer, whose stream ends when the key is revoked.
Task<http::Response> answer_with_key(const Route& route, Call& call);

// Records the request, unless it is a successful look at records.
void audit_request(const Route& route, const Call& call, const http::Response& response,
                   const std::string& request_id);

}  // namespace paddock::api::native
