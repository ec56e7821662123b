#pragma once

#include "sys/task.h"

namespace paddock::control {

struct Commons;

class Tenants {
 public:
  explicit Tenants(Commons& commons) : commons_(commons) {}

  Task<> start() { co_return; }
  Task<> stop() { co_return; }

 private:
  Commons& commons_;
};

}  // namespace paddock::control
