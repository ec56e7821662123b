#include "cli/commands.h"

namespace paddock::cli {

Task<int> execute(Context& /*context*/, Mcp /*options*/) { co_return kOwnFailure; }

}  // namespace paddock::cli
