#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "jail/jail.h"

namespace paddock::jail {

// Replaces this mount namespace's tree with a read-only one that holds `mounts`, /dev/null and its own /proc.
void enter_private_root(const std::vector<Mount>& mounts, std::optional<uid_t> owner);

}  // namespace paddock::jail
