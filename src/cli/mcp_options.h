#pragma once

#include "cli/network_options.h"

namespace paddock::cli {

struct Mcp {
  NetworkOptions network;
};

}  // namespace paddock::cli
