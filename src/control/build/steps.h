#pragma once

#include "control/build/machine.h"

namespace paddock::control {

// In a few words, for the log and for errors.
std::string describe(const model::Step& step);

// Changes `stage` by the step: from the cache if that has it, and otherwise in `machine`.
Task<> take_step(BuildWork& work, BuildMachine& machine, const model::Step& step, model::Stage& stage);

// Replaces $NAME and ${NAME}. One that is not set is empty, and "\$" is a dollar sign.
std::string expand_variables(std::string_view text, const model::Environment& env);

}  // namespace paddock::control
