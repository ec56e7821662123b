#pragma once

#include <cstdint>

#include "guest/poller.h"
#include "link/protocol.h"

namespace paddock::guest {

// Connects to a TCP port at whichever of the guest's own addresses it listens on, replies, and then carries
// bytes both ways.
void relay_port(Poller& poller, const std::shared_ptr<link::Channel>& channel,
                const link::PortRequest& request);

}  // namespace paddock::guest
