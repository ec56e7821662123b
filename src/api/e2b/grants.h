#pragma once

#include "api/route.h"

// Tokens that stand in for an API key, for one purpose. Nothing is stored: each ends with its key.
namespace paddock::api::e2b {

std::string make_grant(const Call& call, std::string_view purpose,
                       std::optional<Duration> life = std::nullopt);

// Answers as if the key had been sent, with its role, its tenant's limits and the audit trail.
Task<http::Response> answer_with_grant(const Call& call, std::string token, std::string purpose,
                                       Task<http::Response> (*handle)(const Call&));

}  // namespace paddock::api::e2b
