#pragma once

#include "api/call.h"

namespace paddock::api::native {

constexpr Duration kKeepAliveInterval = 15s;

// With the headers of server-sent events, and nothing else yet.
http::Response event_stream_response();

// Attaches to the session's process, which starts it if need be, and answers with its events from the
// request's Last-Event-ID on.
Task<http::Response> open_event_stream(const Call& call, const model::Session& session);

// Throws if the header is malformed.
std::uint64_t last_event_id(const http::Request& request);

}  // namespace paddock::api::native
