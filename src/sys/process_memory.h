#pragma once

#include "sys/extents.h"
#include "sys/process.h"

namespace paddock::sys {

// One mapping of a process that this user may trace. Offsets count from the mapping's start. It all blocks.
class ProcessMemory {
 public:
  ProcessMemory(const Process& process, std::uint64_t address, std::uint64_t size);

  // The pages that the process has of its own, and does not merely see in the file that it maps.
  Extents private_pages() const;
  void read(std::uint64_t offset, std::span<char> into) const;
  void write(std::uint64_t offset, std::string_view data) const;

 private:
  void transfer(bool writing, std::uint64_t offset, std::span<char> bytes) const;
  // Once it has ended, its pid may be another's.
  void require_alive() const;

  pid_t pid_;
  Fd pidfd_;
  std::uint64_t address_;
  std::uint64_t size_;
};

}  // namespace paddock::sys
