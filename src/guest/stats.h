#pragma once

#include "model/stats.h"

namespace paddock::guest {

model::GuestStats measure_stats();

}  // namespace paddock::guest
