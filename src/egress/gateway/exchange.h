#pragma once

#include "egress/gateway/guest.h"
#include "egress/gateway/request.h"

namespace paddock::egress {

// One request of a guest's, in either version of HTTP. It is checked against its connection, judged, given
// its credentials and sent on; the response comes back with those masked.
std::shared_ptr<http::Leg::Listener> begin_exchange(std::shared_ptr<Guest> guest,
                                                    std::shared_ptr<Route> route, http::Leg& inward);

}  // namespace paddock::egress
