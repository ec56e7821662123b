#include "guest/transport.h"

#include <sys/socket.h>
// It needs the one above.
#include <linux/vm_sockets.h>

#include <array>
#include <thread>

#include "model/sandbox.h"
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

sys::Fd listen_on_vsock() {
  sys::Fd socket(
      sys::check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a vsock socket"));
  const sockaddr_vm address{
      .svm_family = AF_VSOCK, .svm_port = model::kLinkVsockPort, .svm_cid = VMADDR_CID_ANY};
  sys::check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
             "bind to vsock");
  sys::check(::listen(socket.get(), 16), "listen on vsock");
  return socket;
}

}  // namespace

Transport::Transport(Poller& poller, link::Endpoint& endpoint) : poller_(poller), endpoint_(endpoint) {
  if (std::getenv(model::kVsockVariable) != nullptr) {
    listener_.emplace(poller, listen_on_vsock(), EPOLLIN, [this] { accept(); });
  } else {
    use(open_port());
  }
}

void Transport::accept() {
  sockaddr_vm peer{};
  socklen_t size = sizeof peer;
  sys::Fd connection(
      ::accept4(listener_->fd(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // The guest's own users can connect too, and the link would give them root.
  if (connection && peer.svm_cid == VMADDR_CID_HOST) use(std::move(connection));
}

// Edge-triggered, since a hang-up is reported for as long as no host is there.
void Transport::use(sys::Fd transport) {
  current_.emplace(poller_, std::move(transport), EPOLLIN | EPOLLOUT | EPOLLET, [this] { read(); });
}

void Transport::read() {
  // Not the pipes' buffer: handlers that read pipes run while this one is in use.
  static std::array<char, 64 * kKiB> buffer;
  while (const std::size_t count = sys::try_read(current_->fd(), buffer).value_or(0)) {
    endpoint_.feed({buffer.data(), count});
  }
}

void Transport::flush() {
  for (auto bytes = endpoint_.output(); current_ && !bytes.empty(); bytes = endpoint_.output()) {
    const std::size_t count = sys::try_write(current_->fd(), bytes).value_or(0);
    if (count == 0) return;
    endpoint_.wrote(count);
  }
}

}  // namespace paddock::guest
