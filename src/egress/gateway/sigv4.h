#pragma once

#include <optional>
#include <string>

#include "http/relay/leg.h"

namespace paddock::egress {

struct AwsKey {
  // From "ID:SECRET", "ID:SECRET:TOKEN", or the JSON of AWS's `credential_process`.
  static std::optional<AwsKey> parse(std::string_view text);

  std::string id;
  std::string secret;
  std::string token;
};

// The key id in a request's Signature Version 4 authorization, if it has one.
std::string_view sigv4_key_id(const http::Head& request);

// Signs the request anew, for the region, service and headers that the guest chose. `body` counts only if
// the request does not state its hash. Returns why not, or nothing.
std::string sign_again(http::Head& request, std::string_view body, const AwsKey& key, Time now);

}  // namespace paddock::egress
