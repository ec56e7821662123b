#pragma once

#include "cli/client.h"
#include "cli/template_options.h"

namespace paddock::cli {

// Returns NAME@DIGEST, or if it is not to wait, the build's id.
Task<std::string> build_template(Context& context, ApiClient& api, TemplateBuild options);

}  // namespace paddock::cli
