#pragma once

#include <memory>

#include "http/relay/socket.h"

namespace paddock::egress {

// A socket has one layer of TLS. For a host's TLS inside a proxy's, this gives a plain socket whose bytes go
// through `secure`, and keeps that for as long as the plain one is open.
std::unique_ptr<http::Socket> plain_socket_over(sys::Reactor& reactor, std::unique_ptr<http::Socket> secure);

}  // namespace paddock::egress
