#include "cli/parser/parser.h"

namespace paddock::cli {

void add_guest_commands(CLI::App& /*app*/, Invocation& /*chosen*/, Run& /*run*/, Create& /*create*/,
                        Exec& /*exec*/) {}

}  // namespace paddock::cli
