#pragma once

#include "control/templates.h"

namespace paddock::api::e2b {

// `waiting`, `building`, `ready` or `error`.
std::string_view build_status_of(const model::Build& build);

// The records of builds outlive a template, and its name may be used again.
bool is_build_of(const model::Build& build, const model::Template& record);

// With the tags that it has now.
json::object build_view(const model::Build& build, const model::Template& record);

// It has the fields of each generation of the routes. `builds` are the newest first, of any templates.
json::object template_view(const control::TemplateStatus& status, std::span<const model::Build> builds);

}  // namespace paddock::api::e2b
