#pragma once

#include "guest/poller.h"
#include "link/channel.h"

namespace paddock::guest {

class Volumes {
 public:
  explicit Volumes(Poller& /*poller*/) {}

  // A call whose method begins with "volume/".
  void accept(const std::shared_ptr<link::Channel>& /*channel*/, const std::string& /*request*/) {}
};

}  // namespace paddock::guest
