// paddock-guest: PID 1 of every sandbox.

#include <malloc.h>

#include <cstdio>

#include "guest/boot.h"
#include "guest/identity.h"
#include "guest/service.h"
#include "guest/transport.h"

int main() {
  namespace guest = paddock::guest;
  if (::getpid() != 1) {
    static_cast<void>(std::fputs("paddock-guest runs only as PID 1 of a sandbox. Use `paddock`.\n", stderr));
    return 2;
  }
  try {
    // Buffers come and go with every large message. Returned to the kernel, each would be faulted in anew.
    ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
    ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
    ::mallopt(M_ARENA_MAX, 1);
    paddock::sys::Fd scratch = guest::boot();
    guest::prepare_name_files();
    guest::Poller poller;
    guest::Service service(poller, std::move(scratch));
    paddock::link::Endpoint endpoint([&](const auto& channel) { service.accept(channel); });
    guest::Transport transport(poller, endpoint);
    for (;;) {
      poller.poll();
      transport.flush();
    }
  } catch (const std::exception& error) {
    // The kernel panics when PID 1 ends, and the host then reads this from the console.
    static_cast<void>(std::fprintf(stderr, "paddock-guest: %s\n", error.what()));
    return 1;
  }
}
