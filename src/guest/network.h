#pragma once

namespace paddock::guest {

// Everything goes to the gateway, which is also the name server.
void configure_network();

}  // namespace paddock::guest
