#pragma once

#include <optional>
#include <string>
#include <vector>

namespace paddock::cli {

struct NetworkOptions {
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  std::vector<std::string> secrets;
  std::optional<std::string> policy_file;
};

}  // namespace paddock::cli
