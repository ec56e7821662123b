#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "egress/gateway/audit.h"
#include "http/relay/socket.h"

namespace paddock::egress {

class Guest;

// Counts the changes of a sandbox's proxy. A connection that was made before the last one must end.
using Way = std::uint64_t;

struct Dialed {
  std::unique_ptr<http::Socket> socket;   // Null if there is a denial.
  std::optional<sys::IpAddress> address;  // Unset if a proxy resolved the name.
  std::shared_ptr<void> place;            // Among the sandbox's outward connections.
  Denial denial;
  Way way = 0;
};

// Asked about each address just before it is dialled.
using AddressCheck = std::function<std::optional<Denial>(const Destination& resolved)>;

// The only way out. It resolves the name itself, and connects to no address but one that has passed `check`.
Task<Dialed> dial(Guest& guest, Destination destination, const AddressCheck& check);

}  // namespace paddock::egress
