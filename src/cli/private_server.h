#pragma once

#include <functional>

#include "cli/client.h"

namespace paddock::cli {

// Runs a server inside this process for as long as `work` lasts. Its sandboxes and its state end with it.
Task<> with_private_server(Context& context, const std::function<Task<>(ApiClient&)>& work);

}  // namespace paddock::cli
