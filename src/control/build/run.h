#pragma once

#include "control/build/work.h"

namespace paddock::control {

// Carries out the recipe, and returns a release that is known to start. For a built-in template, makes that
// ready and returns nothing.
Task<std::optional<model::Release>> run_build(BuildWork& work);

}  // namespace paddock::control
