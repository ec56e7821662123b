#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "model/process.h"
#include "sys/fd.h"

namespace paddock::guest {

// Makes the guest's programs trust the egress gateway. Installations share boot snapshots and not their
// authorities, so all the slow work is done at boot, and the certificate comes later in a few small writes.
class Trust {
 public:
  Trust();

  void add(const std::string& certificate_pem);

  // For programs that bring roots of their own.
  static model::Environment variables();

 private:
  sys::Fd bundle_;
  sys::Fd certificate_;
  sys::Fd java_store_;
  sys::Fd chromium_policy_;
  std::uint32_t java_entries_ = 0;
  std::set<std::size_t> bundled_at_boot_;  // By hash. After a stop and a start, ours is among them.
  std::string added_;
};

}  // namespace paddock::guest
