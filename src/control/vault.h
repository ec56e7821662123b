#pragma once

#include <string>

#include "model/network.h"
#include "sys/files.h"

namespace paddock::control {

// Encrypts secrets for the database, under a key that is not in it.
class Vault {
 public:
  // Makes the file if it is not there. With none, the key lasts as long as this object.
  explicit Vault(const std::optional<fs::path>& key_file);

  // A sealed secret opens only for the same tenant and name, and with the destinations that it had.
  std::string seal(const std::string& tenant, const std::string& name,
                   const model::SecretValue& secret) const;
  model::SecretValue open(const std::string& tenant, const std::string& name, std::string_view sealed) const;

  // For text that may hold a secret. Without the key, it cannot be used to check a guess.
  std::string digest(std::string_view text) const;

 private:
  std::string sealing_key_;
  std::string digest_key_;
};

}  // namespace paddock::control
