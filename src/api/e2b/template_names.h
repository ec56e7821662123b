#pragma once

#include "api/call.h"

namespace paddock::api::e2b {

// Our reference for what E2B calls a template: an id or a name, perhaps with a namespace before it, and a tag
// or a build's id after it. It does not check that there is such a template.
Task<std::string> template_ref_of(const Call& call, std::string name);

}  // namespace paddock::api::e2b
