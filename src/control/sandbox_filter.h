#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/sandbox.h"

namespace paddock::control {

// Which sandboxes a listing shows: those in any of the states, and with all of the metadata.
struct SandboxFilter {
  std::vector<model::SandboxState> states;      // Empty: all.
  std::map<std::string, std::string> metadata;  // A number or a boolean matches its text.

  bool is_empty() const { return states.empty() && metadata.empty(); }
  bool allows(model::SandboxState state) const;
  bool matches(const model::Sandbox& sandbox) const;
};
BOOST_DESCRIBE_STRUCT(SandboxFilter, (), (states, metadata))

// A hash of each entry, in order: small enough to keep for every sandbox, and seldom alike by chance.
using MetadataDigest = std::vector<std::size_t>;
MetadataDigest digest_of(const model::Metadata& metadata);
MetadataDigest digest_of(const SandboxFilter& filter);

}  // namespace paddock::control
