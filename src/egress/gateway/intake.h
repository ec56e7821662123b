#pragma once

#include "egress/gateway/guest.h"

namespace paddock::egress {

// Takes the guest's TCP connections until it is cancelled. Each is judged, and then by its first bytes
// becomes a tunnel, a series of judged requests, or a refusal.
Task<> accept_connections(Guest& guest, sys::Stream listener);

}  // namespace paddock::egress
