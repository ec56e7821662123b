#pragma once

#include "cli/client.h"
#include "cli/template_options.h"

namespace paddock::cli {

// Returns NAME@DIGEST.
Task<std::string> import_image(Context& context, ApiClient& api, TemplateImport options);

// The template for `--image`. It is imported first if it is absent, or is of a file that has changed.
Task<std::string> template_for_image(Context& context, ApiClient& api, std::string source);

}  // namespace paddock::cli
