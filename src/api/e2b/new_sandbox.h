#pragma once

#include "api/e2b/wire.h"

namespace paddock::api::e2b {

// From a create's body.
Task<model::SandboxRequest> parse_new_sandbox(const Call& call, const json::object& body,
                                              std::int64_t usual_timeout_seconds);

// From its `cpuCount` and `memoryMB`.
model::Resources resources_in(const json::object& body);
// From its `pausedRetentionSeconds`.
std::optional<std::int64_t> retention_ms_in(const json::object& body);
// The body's `timeout`, checked.
std::int64_t timeout_ms_in(const json::object& body, std::int64_t usual_seconds,
                           std::int64_t least_seconds = 1);

}  // namespace paddock::api::e2b
