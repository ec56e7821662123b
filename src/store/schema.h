#pragma once

#include "store/database.h"

namespace paddock::store {

// Brings the database to the current version, one step a transaction. Refuses one from a later release.
Task<> migrate(Database& database);

}  // namespace paddock::store
