#pragma once

namespace paddock::guest {

// Resets every TCP connection that leaves the guest. After a restore their other ends are gone, and a program
// that only reads would never find out.
void reset_outside_connections();

}  // namespace paddock::guest
