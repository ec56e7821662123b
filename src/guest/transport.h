#pragma once

#include "guest/poller.h"
#include "link/endpoint.h"

namespace paddock::guest {

// Carries the link over the virtio serial port, which stays open while hosts come and go.
class Transport {
 public:
  Transport(Poller& poller, link::Endpoint& endpoint);

  // Writes what the endpoint has to send, as far as the port takes it.
  void flush();

 private:
  void read();

  link::Endpoint& endpoint_;
  Watch port_;
};

}  // namespace paddock::guest
