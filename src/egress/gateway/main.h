#pragma once

namespace paddock::egress {

// A gateway's process, inside its jail. It ends with its server.
int gateway_main();

}  // namespace paddock::egress
