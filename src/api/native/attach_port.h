#pragma once

#include "http/websocket.h"

namespace paddock::api::native {

// A `tcp` port session. Binary messages are the bytes, and a text message ends the client's.
Task<> relay_to_port(http::WebSocket& socket, sys::Duplex& port);

}  // namespace paddock::api::native
