#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/setters.h"

namespace paddock::cli {

Setters volume_setters(Config& /*config*/) { return {}; }

json::array volume_mounts_from(const std::vector<std::string>& /*flags*/) { return {}; }

Task<int> execute(Context& /*context*/, VolumeCommand /*options*/) { co_return kOwnFailure; }

}  // namespace paddock::cli
