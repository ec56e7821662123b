#pragma once

#include "model/workshop.h"

// A template's apps. They are no commands of the sandbox's, so they never keep it from being idle.
namespace paddock::node {

Task<> launch_apps(model::Guest& guest, std::vector<model::App> apps);

// Throws about the first that fails or is not ready in time, with the end of its output.
Task<> wait_for_apps(model::Guest& guest, std::vector<model::App> apps, const model::Report& report);

}  // namespace paddock::node
