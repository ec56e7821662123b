#include "cli/commands.h"
#include "cli/setters.h"

namespace paddock::cli {

Setters tenant_setters(Config& /*config*/) { return {}; }

Task<int> execute(Context& /*context*/, TenantCommand /*options*/) { co_return kOwnFailure; }

}  // namespace paddock::cli
