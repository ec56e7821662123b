#pragma once

#include <memory>

#include "link/volume_protocol.h"
#include "sys/duplex.h"

namespace paddock::volume {

// The host's own connection to a volume's server, with one request at a time. That process reads what guests
// have written, so its replies are not trusted either.
class Visitor {
 public:
  explicit Visitor(std::shared_ptr<sys::Duplex> server) : server_(std::move(server)) {}

  // A refusal is in the reply, whose data lasts until the next call.
  Task<link::files::Reply> ask(link::files::RequestHead head, std::string_view name = {},
                               std::string_view data = {});

 private:
  std::shared_ptr<sys::Duplex> server_;
  std::string input_;
};

}  // namespace paddock::volume
