#pragma once

#include <string_view>

namespace paddock::store {

constexpr std::string_view kVolumeTables = "CREATE TABLE volumes (id TEXT PRIMARY KEY, body TEXT NOT NULL)";

}  // namespace paddock::store
