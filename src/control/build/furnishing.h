#pragma once

#include "control/build/machine.h"

// See `model::Furnishing`.
namespace paddock::control {

void validate(const model::Furnishing& furnishing);

// For the origin's stage. What cannot be installed is a warning.
Task<> furnish(BuildWork& work, BuildMachine& machine, model::Stage& stage);

// For the last stage.
Task<> add_start_command(BuildWork& work, BuildMachine& machine, model::Stage& stage);

}  // namespace paddock::control
