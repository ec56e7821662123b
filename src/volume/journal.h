#pragma once

#include <array>
#include <string>

#include "link/volume_protocol.h"
#include "sys/fd.h"

namespace paddock::volume {

// The last change in each of one client's slots, so that none is made twice when its reply is lost. It
// survives the crash of a process. It is not synced, as a power cut ends the clients too.
class Journal {
 public:
  struct Record {
    std::uint64_t token = 0;
    link::files::NodeId node = 0;  // What is made or changed.
    std::uint64_t before = 0;      // Something of that node which differs once the change is made.
    std::uint32_t count = 0;       // For the reply.
    link::files::Op op{};
    std::uint8_t is_done = 0;
    std::uint16_t unused = 0;
  };

  Journal(const sys::Fd& folder, const std::string& client);

  const Record& at(std::size_t slot) const { return records_.at(slot); }
  void put(std::size_t slot, const Record& record);

 private:
  sys::Fd file_;
  std::array<Record, link::files::kSlots> records_;
};

}  // namespace paddock::volume
