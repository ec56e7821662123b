#pragma once

#include <memory>
#include <string>
#include <vector>

#include "guest/changes.h"
#include "guest/files.h"
#include "guest/kept_watches.h"
#include "guest/process_table.h"
#include "guest/trust.h"
#include "guest/volumes.h"
#include "link/protocol.h"

namespace paddock::guest {

// Answers the calls that link/protocol.h lists.
class Service {
 public:
  Service(Poller& poller, sys::Fd scratch)
      : poller_(poller), scratch_(std::move(scratch)), processes_(poller), jobs_(poller), volumes_(poller) {}

  void accept(const std::shared_ptr<link::Channel>& channel);

 private:
  void identify(link::Identity identity);
  void dispatch(const std::shared_ptr<link::Channel>& channel, std::vector<link::Message> messages);

  bool dispatch_to_thread(const std::shared_ptr<link::Channel>& channel, const std::string& payload);

  Poller& poller_;
  sys::Fd scratch_;
  ProcessTable processes_;
  Jobs jobs_;
  Replays replays_;
  Changes changes_;
  KeptWatches kept_watches_;
  Volumes volumes_;
  Trust trust_;
  std::string sandbox_id_;
};

}  // namespace paddock::guest
