#pragma once

#include <memory>
#include <string>
#include <vector>

#include "guest/process_table.h"
#include "guest/trust.h"
#include "guest/volumes.h"
#include "link/protocol.h"

namespace paddock::guest {

// Answers the calls that link/protocol.h lists.
class Service {
 public:
  explicit Service(Poller& poller) : processes_(poller), volumes_(poller) {}

  void accept(const std::shared_ptr<link::Channel>& channel);

 private:
  void identify(link::Identity identity);
  void dispatch(const std::shared_ptr<link::Channel>& channel, std::vector<link::Message> messages);

  ProcessTable processes_;
  Volumes volumes_;
  Trust trust_;
  std::string sandbox_id_;
};

}  // namespace paddock::guest
