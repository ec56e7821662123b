#pragma once

#include <map>
#include <string>

#include "store/store.h"

namespace paddock::control {

// API keys, of which only hashes are stored.
class Keys {
 public:
  explicit Keys(store::Store& store) : store_(store) {}

  // In the form that E2B's SDKs insist on, so that one key can serve both APIs.
  static std::string generate();

  // Makes `key` the operator's own, in place of any earlier one.
  Task<> set_operator_key(const std::string& key);
  // The tenant that `key` belongs to.
  Task<std::string> authenticate(std::string_view key);

 private:
  struct Known {
    std::string tenant;
    Deadline until;
  };

  store::Store& store_;
  std::map<std::string, Known> recent_;  // By hash. Only real keys get in, which bounds it.
};

}  // namespace paddock::control
