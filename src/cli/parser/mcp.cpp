#include "cli/parser/parser.h"

namespace paddock::cli {

void add_mcp_command(CLI::App& /*app*/, Invocation& /*chosen*/) {}

}  // namespace paddock::cli
