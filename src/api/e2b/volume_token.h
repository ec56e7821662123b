#pragma once

#include "api/e2b/grants.h"

namespace paddock::api::e2b {

inline const std::string& volume_in_path(const Call& call) {
  return call.parameters.find("volume_id")->second;
}

// Of the grant that opens a volume's content.
inline std::string volume_purpose(const std::string& volume_id) { return "volume " + volume_id; }

}  // namespace paddock::api::e2b
