#pragma once

#include "model/template.h"

namespace paddock::api::e2b {

// From the body that starts a build: its recipe, `force` and furnishing. A `fromTemplate` is as it was sent.
model::BuildRequest parse_build_start(const json::object& body);

// For the files of a COPY step. Throws unless that is a SHA-256.
std::string upload_key_of(const std::string& files_hash);

}  // namespace paddock::api::e2b
