#pragma once

#include "link/protocol.h"

namespace paddock::guest {

// Sets the clock, and reseeds the kernel's random numbers.
void refresh_clock_and_entropy(const link::Identity& identity);

// Sets the host name, and draws a new machine id and boot id.
void assume_names(const link::Identity& identity);

}  // namespace paddock::guest
