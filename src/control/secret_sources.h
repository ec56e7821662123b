#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sys/files.h"
#include "sys/workers.h"

namespace paddock::control {

// A secret that the operator provides, from a file or from a command's output.
struct SecretSource {
  bool serves(const std::string& tenant) const;
  bool answers_to(const std::string& asked_arn) const;

  std::string name;
  std::optional<fs::path> file;
  std::vector<std::string> command;
  std::vector<std::string> tenants;
  std::vector<std::string> destinations;
  std::optional<std::string> arn;  // With a final "*" it is a prefix, and the command is given the whole ARN.
  Duration refresh{};
};

// Empty if the file has gone, which revokes the secret. Throws on any other failure.
Task<std::optional<std::string>> read_source(Loop& loop, sys::Workers& workers, const SecretSource& source,
                                             const std::optional<std::string>& arn);

}  // namespace paddock::control
