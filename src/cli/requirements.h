#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/config.h"

namespace paddock::cli {

struct Requirement {
  std::string name;
  bool met = false;
  std::string finding;
  std::string remedy;
};

// `probe` returns what it found, or throws what is wrong.
Requirement requirement(std::string name, std::string remedy, const std::function<std::string()>& probe);

// Everything that running a sandbox needs of this machine. Makes the state folders. The jail is tried
// for real if `thorough`, or if the template has yet to be made.
std::vector<Requirement> check_requirements(const Paths& paths, bool thorough);

// Throws with every unmet requirement and its remedy.
void require_usable_host(const Paths& paths);

}  // namespace paddock::cli
