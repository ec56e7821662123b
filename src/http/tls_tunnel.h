#pragma once

#include "sys/duplex.h"

namespace paddock::http {

// TLS as a client over any connection, with no check of the certificate: for a peer that is already known.
Task<std::shared_ptr<sys::Duplex>> secure_unchecked(std::shared_ptr<sys::Duplex> peer, Deadline deadline);

}  // namespace paddock::http
