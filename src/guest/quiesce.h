#pragma once

#include "sys/fd.h"

namespace paddock::guest {

// Kills every program, and empties the journal of the filesystem that `scratch` is on. It blocks.
void quiesce(const sys::Fd& scratch);

}  // namespace paddock::guest
