#pragma once

#include <optional>
#include <vector>

#include "egress/settings.h"
#include "sys/ip.h"

namespace paddock::egress {

// False for every special-purpose range, and for the clouds' metadata services.
bool is_public(const sys::IpAddress& address);

// What stays shut whatever a policy says: non-public ranges and this host, less what the operator grants.
class Fence {
 public:
  explicit Fence(const Settings& settings);

  bool lets_through(const sys::IpEndpoint& endpoint);
  // Whether it is public and not this host's.
  bool is_outside(const sys::IpAddress& address) { return is_public(address) && !is_own(address); }

 private:
  bool is_own(const sys::IpAddress& address);

  std::vector<sys::IpRange> granted_;
  std::optional<std::uint16_t> api_port_;
  std::vector<sys::IpAddress> own_;
  Deadline own_known_until_;
};

}  // namespace paddock::egress
