#pragma once

#include <optional>
#include <string>

#include "egress/gateway/audit.h"
#include "http/relay/leg.h"

// What a request says about itself, and how a refusal reads in HTTP.
namespace paddock::egress {

struct RequestHost {
  // Empty unless it is a name or an address, and perhaps a port.
  static std::optional<RequestHost> parse(std::string_view authority);

  std::string host;  // As `Destination::host` would give it.
  bool is_address = false;
  std::optional<std::uint16_t> port;
};

RequestFacts facts_of(const http::Head& request);

constexpr const char* kReasonHeader = "Paddock-Egress";

int status_of(const Denial& denial);
std::string explanation_of(const Denial& denial);

}  // namespace paddock::egress
