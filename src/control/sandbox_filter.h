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
  std::optional<std::string> template_name;
  std::optional<Time> created_after;
  bool oldest_first = false;

  bool is_empty() const {
    return states.empty() && metadata.empty() && !template_name && !created_after && !oldest_first;
  }
  bool allows(model::SandboxState state) const;
  bool matches(const model::Sandbox& sandbox) const;
};
BOOST_DESCRIBE_STRUCT(SandboxFilter, (), (states, metadata, template_name, created_after, oldest_first))

// A hash of each entry, in order: small enough to keep for every sandbox, and seldom alike by chance.
using MetadataDigest = std::vector<std::size_t>;
MetadataDigest digest_of(const model::Metadata& metadata);
MetadataDigest digest_of(const SandboxFilter& filter);

}  // namespace paddock::control
