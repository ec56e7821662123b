#pragma once

#include <memory>

#include "store/database.h"
#include "sys/files.h"

namespace paddock::store {

// Opens or makes the database, which then runs on a thread of its own.
std::unique_ptr<Database> open_sqlite(const fs::path& file);

}  // namespace paddock::store
