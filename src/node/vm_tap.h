#pragma once

#include "egress/tap.h"

namespace paddock::node {

// A VM's tap, which may be opened while its VMM is still loading. Until a gateway reads the sockets, the
// guest's traffic goes nowhere.
class VmTap {
 public:
  VmTap(Loop& loop, sys::Workers& workers, fs::path names_file)
      : workers_(workers), names_file_(std::move(names_file)), tasks_(loop) {}

  // Does nothing if it is open or being opened.
  void begin(const sys::Process& vmm);
  Task<> open(const sys::Process& vmm);
  const std::shared_ptr<const egress::TapSockets>& sockets() const { return sockets_; }
  Task<> close();

 private:
  Task<> make(sys::Fd vmm);

  sys::Workers& workers_;
  fs::path names_file_;
  std::shared_ptr<const egress::TapSockets> sockets_;
  bool opening_ = false;
  std::optional<Error> error_;
  sys::Event opened_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
