#include "cli/parser/parser.h"

namespace paddock::cli {

void add_volume_commands(CLI::App& /*app*/, Invocation& /*chosen*/) {}

}  // namespace paddock::cli
