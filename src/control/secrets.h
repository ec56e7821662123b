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

struct SecretVersion {
  std::string value;
  std::optional<model::SecretMetadata> metadata;  // Unset: what it has.
};

// Secrets as records. No value comes back out. A change holds for running sandboxes when its call returns.
class Secrets {
 public:
  Secrets(store::Store& store, const Vault& vault, SecretLoans& loans)
      : store_(store), vault_(vault), loans_(loans) {}

  Task<model::Secret> put(const std::string& tenant, std::string name, SecretRequest request);
  // One with no destinations, under a name that is free.
  Task<model::Secret> create(const std::string& tenant, std::string name, SecretVersion version,
                             bool has_random_placeholder);
  // `found` is from `find`. It keeps its destinations.
  Task<model::Secret> rotate(const model::Secret& found, SecretVersion version);
  // As `get`, but also by id, and what is neither a name nor an id is not found.
  Task<model::Secret> find(const std::string& tenant, const std::string& name_or_id);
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
  Task<model::Secret> save(model::Secret secret, const SecretVersion& version,
                           const std::optional<model::Secret>& before);
  void require_own(const std::string& tenant, const std::string& name) const;

  store::Store& store_;
  const Vault& vault_;
  SecretLoans& loans_;
  sys::KeyedMutex locks_;
};

}  // namespace paddock::control
