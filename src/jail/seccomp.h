#pragma once

#include <vector>

#include "jail/jail.h"

namespace paddock::jail {

// From here on, every system call fails unless it is in `allowed` or in the set that any threaded program
// needs. None of that set makes a socket, a process, a namespace or a mount, or changes a file's mode.
void restrict_syscalls(const std::vector<Syscall>& allowed);

}  // namespace paddock::jail
