#pragma once

#include <memory>

#include "node/templates.h"

namespace paddock::bench {

// The baseline: the VMM driven directly, with Paddock's own snapshot and command line. There is no server,
// store, jail, pool or identity message.
class BareVm {
 public:
  BareVm(node::Host& host, const node::BootSnapshot& snapshot);

  // Restores it and runs `echo`. Returns when the output arrived.
  Task<Deadline> start_and_echo();
  Task<> destroy();

 private:
  Task<> restore_qemu();
  Task<> restore_firecracker();
  Task<> carry_link();

  node::Host& host_;
  const node::BootSnapshot& snapshot_;
  fs::path folder_;
  std::unique_ptr<engine::Machine> machine_;
  std::shared_ptr<link::Connection> connection_ = std::make_shared<link::Connection>();
  sys::TaskGroup tasks_;
};

}  // namespace paddock::bench
