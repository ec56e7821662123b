#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "jail/jail.h"

namespace paddock::jail {

// Replaces this mount namespace's tree with a read-only one that holds the spec's mounts, /dev/null and its
// own /proc.
void enter_private_root(const Spec& spec, std::optional<uid_t> owner);

}  // namespace paddock::jail
