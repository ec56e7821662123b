#pragma once

#include "egress/gateway/guest.h"

namespace paddock::egress {

// The terms on which bytes are relayed unread.
struct Passage {
  Destination destination;
  Treatment treatment;
  std::string claimed_name;  // Another host's, if its TLS has one.
};

// Why the policy does not allow this, or no longer on these terms.
std::optional<Denial> object_to(const Guest& guest, const Passage& passage);
Denial changed_policy();

// Moves what it can. Returns whether this direction has ended, one way or another.
bool pump(http::Socket& from, http::Socket& to);

// It begins with what has arrived on either socket, and keeps itself alive.
void start_tunnel(std::shared_ptr<Guest> guest, Passage passage, std::unique_ptr<http::Socket> inward,
                  Dialed outward, std::shared_ptr<void> place);

}  // namespace paddock::egress
