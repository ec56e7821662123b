#include "guest/transport.h"

#include <array>
#include <thread>

#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {
namespace {

// The port appears a moment after its driver has loaded.
sys::Fd open_port() {
  for (const Deadline deadline = after(30s); Clock::now() < deadline; std::this_thread::sleep_for(2ms)) {
    for (const fs::path& device : fs::directory_iterator("/dev")) {
      if (device.filename().native().starts_with("vport")) return sys::open_file(device, O_RDWR | O_NONBLOCK);
    }
  }
  throw Error(ErrorKind::internal, "the VM has no serial port for the link");
}

}  // namespace

// Edge-triggered, since the port reports a hang-up for as long as no host is there.
Transport::Transport(Poller& poller, link::Endpoint& endpoint)
    : endpoint_(endpoint), port_(poller, open_port(), EPOLLIN | EPOLLOUT | EPOLLET, [this] { read(); }) {}

void Transport::read() {
  // Not the pipes' buffer: handlers that read pipes run while this one is in use.
  static std::array<char, 16 * kKiB> buffer;
  while (const std::size_t count = sys::try_read(port_.fd(), buffer).value_or(0)) {
    endpoint_.feed({buffer.data(), count});
  }
}

void Transport::flush() {
  for (auto bytes = endpoint_.output(); !bytes.empty(); bytes = endpoint_.output()) {
    const std::size_t count = sys::try_write(port_.fd(), bytes).value_or(0);
    if (count == 0) return;
    endpoint_.wrote(count);
  }
}

}  // namespace paddock::guest
