#pragma once

#include <sys/types.h>

#include <string>

#include "jail/jail.h"

// Between `launch` and the helper: the request is on stdin, and stdout takes the child's pid on one line
// and then, on failure, a message. stderr and what follows are for the jailed program.
namespace paddock::jail {

struct HelperRequest {
  Spec spec;
  int fd_count = 0;
};
BOOST_DESCRIBE_STRUCT(HelperRequest, (), (spec, fd_count))

// Tells a process from any other that has had or will have its pid. Empty if there is none.
std::optional<std::string> fingerprint_of(pid_t pid);

}  // namespace paddock::jail
