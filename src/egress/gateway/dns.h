#pragma once

#include "egress/gateway/guest.h"

// The guest's name server, at every address. It learns nothing from the guest but the question.
namespace paddock::egress {

// These run until they are cancelled.
Task<> serve_dns(Guest& guest, sys::Stream socket);
Task<> log_other_udp(Guest& guest, sys::Stream copies);

Task<> serve_dns_over_tcp(Guest& guest, http::Socket& socket);

}  // namespace paddock::egress
