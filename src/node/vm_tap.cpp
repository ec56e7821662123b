#include "node/vm_tap.h"

namespace paddock::node {

void VmTap::begin(const sys::Process& vmm) {
  if (sockets_ || opening_) return;
  tasks_.spawn(make(vmm.copy_pidfd()));
  opening_ = true;
}

Task<> VmTap::open(const sys::Process& vmm) {
  begin(vmm);
  while (opening_) co_await opened_.wait(kUntilCancelled);  // The helper has a deadline.
  if (!sockets_) throw Error(error_.value());
}

Task<> VmTap::make(sys::Fd vmm) {
  try {
    sockets_ = co_await egress::open_tap(workers_, std::move(vmm), names_file_);
  } catch (const Error& error) {
    error_ = error;
  }
  opening_ = false;
  opened_.notify();
}

Task<> VmTap::close() {
  co_await tasks_.stop();
  sockets_.reset();
}

}  // namespace paddock::node
