#pragma once

#include <string>
#include <vector>

#include "api/mcp/workspace.h"

namespace paddock::api::mcp {

// A grant as the configuration of an HTTP client states it. A header may be repeated, and ";" separates its
// items, since rules have commas and spaces.
class GrantHeaders {
 public:
  // Throws if one is malformed.
  explicit GrantHeaders(const http::Headers& headers);

  // Looks up where stored secrets may go.
  Task<Grant> resolve(Access access) const;

 private:
  struct Secret {
    std::string variable;
    std::string name;
    std::string destination;  // Empty for all of the secret's own.
  };
  static Secret parse_secret(std::string_view item);

  Grant grant_;
  json::array allow_;
  json::array deny_;
  std::vector<Secret> secrets_;
};

}  // namespace paddock::api::mcp
