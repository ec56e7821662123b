#pragma once

#include <optional>
#include <string>
#include <vector>

#include "control/secret_loans.h"

namespace paddock::control {

struct SecretRequest {
  std::optional<std::string> value;
  std::optional<std::vector<std::string>> destinations;  // Unset: those that it has.
  std::optional<std::string> arn;
};
BOOST_DESCRIBE_STRUCT(SecretRequest, (), (value, destinations, arn))

// Secrets as records. No value comes back out. A change holds for running sandboxes when its call returns.
class Secrets {
 public:
  Secrets(store::Store& store, const Vault& vault, SecretLoans& loans)
      : store_(store), vault_(vault), loans_(loans) {}

  Task<model::Secret> put(const std::string& tenant, std::string name, SecretRequest request);
  // The operator's secrets are among these, and have no id.
  Task<model::Secret> get(const std::string& tenant, std::string name);
  Task<std::vector<model::Secret>> list(const std::string& tenant, std::string after_name, std::size_t limit);
  Task<> remove(const std::string& tenant, std::string name);

  // SPACE's credential references. The id follows from the request's, so a repeat finds the same one.
  Task<std::string> add_reference(const std::string& tenant, const std::string& request_id,
                                  const std::string& arn);
  Task<> remove_reference(const std::string& tenant, const std::string& id);

 private:
  Task<sys::KeyedMutex::Guard> lock(const std::string& tenant, const std::string& name);
  void require_own(const std::string& tenant, const std::string& name) const;

  store::Store& store_;
  const Vault& vault_;
  SecretLoans& loans_;
  sys::KeyedMutex locks_;
};

}  // namespace paddock::control
