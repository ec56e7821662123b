#pragma once

#include "http/relay/tls.h"
#include "sys/stream.h"

namespace paddock::http {

// Does the handshake, and throws its failure.
Task<std::unique_ptr<sys::Duplex>> secure(sys::Stream socket, TlsSession session, Deadline deadline);

}  // namespace paddock::http
