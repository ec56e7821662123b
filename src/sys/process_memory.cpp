#include "sys/process_memory.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/uio.h>

namespace paddock::sys {

ProcessMemory::ProcessMemory(const Process& process, std::uint64_t address, std::uint64_t size)
    : pid_(process.pid()), pidfd_(process.copy_pidfd()), address_(address), size_(size) {}

Extents ProcessMemory::private_pages() const {
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
  constexpr std::uint64_t kOfFile = std::uint64_t{1} << 61;
  const Reader read_map = reader_of(open_file(fmt::format("/proc/{}/pagemap", pid_), O_RDONLY));
  Extents pages;
  std::vector<std::uint64_t> entries;
  for (std::uint64_t offset = 0; offset < size_;) {
    entries.resize(std::min<std::uint64_t>(16'384, (size_ - offset) / kPageSize));
    read_map((address_ + offset) / kPageSize * sizeof(std::uint64_t),
             {reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(std::uint64_t)});
    for (const std::uint64_t entry : entries) {
      if ((entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0) append(pages, {offset, kPageSize});
      offset += kPageSize;
    }
  }
  require_alive();
  return pages;
}

void ProcessMemory::read(std::uint64_t offset, std::span<char> into) const {
  transfer(false, offset, into);
  require_alive();
}

void ProcessMemory::write(std::uint64_t offset, std::string_view data) const {
  require_alive();
  transfer(true, offset, {const_cast<char*>(data.data()), data.size()});
}

void ProcessMemory::transfer(bool writing, std::uint64_t offset, std::span<char> bytes) const {
  if (offset > size_ || bytes.size() > size_ - offset)
    throw Error(ErrorKind::internal, "a page lies beyond the guest's memory");
  while (!bytes.empty()) {
    const iovec ours{bytes.data(), bytes.size()};
    const iovec theirs{std::bit_cast<void*>(address_ + offset), bytes.size()};
    const auto count =
        check((writing ? ::process_vm_writev : ::process_vm_readv)(pid_, &ours, 1, &theirs, 1, 0),
              "{} the memory of process {}", writing ? "write" : "read", pid_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void ProcessMemory::require_alive() const {
  pollfd ended{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
  if (::poll(&ended, 1, 0) > 0) throw Error(ErrorKind::unavailable, "process {} has ended", pid_);
}

}  // namespace paddock::sys
