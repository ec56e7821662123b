#include "cli/parser/parser.h"

namespace paddock::cli {

void add_examples(CLI::App& /*app*/) {}

}  // namespace paddock::cli
