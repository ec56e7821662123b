#pragma once

#include <optional>

#include "guest/poller.h"
#include "link/endpoint.h"

namespace paddock::guest {

// Carries the link: over a virtio serial port, which stays open while hosts come and go, or over the
// host's latest vsock connection.
class Transport {
 public:
  Transport(Poller& poller, link::Endpoint& endpoint);

  // Writes what the endpoint has to send, as far as the transport takes it.
  void flush();

 private:
  void accept();
  void use(sys::Fd transport);
  void read();

  Poller& poller_;
  link::Endpoint& endpoint_;
  std::optional<Watch> listener_;
  std::optional<Watch> current_;
};

}  // namespace paddock::guest
