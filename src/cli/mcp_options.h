#pragma once

#include "cli/network_options.h"

namespace paddock::cli {

struct Mcp {
  NetworkOptions network;
  std::string template_ref = "base";
  std::optional<std::string> workspace;
};

}  // namespace paddock::cli
