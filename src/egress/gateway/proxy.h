#pragma once

#include "egress/gateway/judge.h"
#include "http/relay/socket.h"

namespace paddock::egress {

// Asks the proxy at the other end of `socket` for the destination's address, or its name if it has none.
Task<> open_proxy_tunnel(http::Socket& socket, const ProxyUrl& proxy, const Destination& destination,
                         Deadline deadline);

}  // namespace paddock::egress
