#pragma once

#include "control/build/machine.h"

namespace paddock::control {

// Has buildah build it in `machine`, which is stopped again afterwards.
Task<model::Stage> stage_from_dockerfile(BuildWork& work, BuildMachine& machine,
                                         model::FromDockerfile source);

}  // namespace paddock::control
