#pragma once

#include "sys/extents.h"

namespace paddock::sys {

// Where two clones that nobody writes to still lie on the same blocks, and so are the same. It may miss some.
// It blocks.
Extents shared_extents(const Fd& a, const Fd& b);

}  // namespace paddock::sys
