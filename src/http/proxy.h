#pragma once

#include "http/message.h"

namespace paddock::http {

// Sends `request` on, with its target and headers as they now are, over a connection that serves it alone.
// Bodies stream both ways at once, and an upgrade takes the connection along. The origin may be hostile.
Task<Response> forward(Request& request, std::shared_ptr<sys::Duplex> origin);

// Takes a streamed body into `body`.
Task<> collect_body(Response& response, std::size_t limit);

}  // namespace paddock::http
