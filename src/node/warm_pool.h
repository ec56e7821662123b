#pragma once

#include <deque>
#include <memory>

#include "node/storage.h"
#include "node/templates.h"

namespace paddock::node {

// VMs of the default size that are restored, warmed up and paused, so that a create only has to wake one.
class WarmPool {
 public:
  WarmPool(Storage& storage, Templates& templates, std::string authority);

  void start() { tasks_.spawn(keep_full()); }
  // Destroys the VMs that nobody took.
  Task<> stop();

  // Null if none of that size is ready.
  std::unique_ptr<Vm> take(model::Size size);
  std::size_t ready() const { return ready_.size(); }

  // A request is about to need the CPUs: the refill stands still for a moment.
  void make_way();

 private:
  Task<> keep_full();
  Task<> add_one();
  Task<> prepare(Vm& vm);
  Task<> hold_during_requests(Vm& vm);
  Task<> wait_for_quiet();

  Storage& storage_;
  Host& host_;
  Templates& templates_;
  std::string authority_;
  const model::Size size_;
  std::deque<std::unique_ptr<Vm>> ready_;
  blob::Holds::Hold pins_;  // The cache may be cleared while they wait.
  Deadline busy_until_;
  Duration time_yielded_{};  // By the VM now being prepared.
  sys::Event taken_;
  sys::Event request_came_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
