#include "guest/quiesce.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include <csignal>
#include <thread>

#include "guest/cgroups.h"
#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {

void quiesce(const sys::Fd& scratch) {
  const fs::path events = fs::path(kCommandsCgroup) / "cgroup.events";
  for (const Deadline deadline = after(1min);; std::this_thread::sleep_for(5ms)) {
    ::kill(-1, SIGKILL);
    if (sys::find_counter(sys::read_file(events), "populated") == 0U) break;
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "a program cannot be killed");
  }
  sys::check(::ioctl(scratch.get(), FIFREEZE, 0), "write out the disk");
  sys::check(::ioctl(scratch.get(), FITHAW, 0), "thaw the disk");
}

}  // namespace paddock::guest
