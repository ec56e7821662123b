#pragma once

#include "http/message.h"

namespace paddock::api {

// As in "https://host:port", by the word of the client and of any proxy before this server.
std::string origin_seen_by_client(const http::Request& request);

}  // namespace paddock::api
