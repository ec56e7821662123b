#pragma once

#include "http/message.h"

namespace paddock::http {

// In place of `read_some`: the body, less its content encoding. Throws about one that is not gzip.
std::function<Task<std::string>()> decoded_body(Request& request);

}  // namespace paddock::http
