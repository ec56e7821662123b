#pragma once

#include <string_view>

namespace paddock::store {

constexpr std::string_view kTenantTables = "CREATE TABLE tenants (name TEXT PRIMARY KEY, body TEXT NOT NULL)";

}  // namespace paddock::store
