#pragma once

#include "control/lifecycle.h"
#include "control/sandboxes.h"

namespace paddock::control {

// What happens to a sandbox with time: its lease, its idle stages, its rolling snapshots, and its expiry. A
// sandbox with nothing ahead of it costs nothing here.
class Timers {
 public:
  Timers(Commons& commons, Sandboxes& sandboxes, Lifecycle& lifecycle);

  // No timer fires before this.
  void start();
  Task<> stop() { return tasks_.stop(); }

 private:
  class Watch;

  void ensure_watched(const std::shared_ptr<Presence>& presence);
  Task<> watch(std::shared_ptr<Presence> presence);

  Commons& commons_;
  Sandboxes& sandboxes_;
  Lifecycle& lifecycle_;
  bool started_ = false;
  sys::Event start_came_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
