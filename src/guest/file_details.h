#pragma once

#include "model/file.h"

namespace paddock::guest {

void add_details(std::vector<model::FileInfo>& entries);

// In place of those that it has under `prefix`.
void replace_attributes(const std::string& path, const std::string& prefix,
                        const model::FileAttributes& attributes);

}  // namespace paddock::guest
