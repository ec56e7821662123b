#include "egress/protocol.h"

#include <array>

#include "sys/socket.h"

namespace paddock::egress {
namespace {

constexpr std::size_t kMaxControlLine = 16 * kMiB;
constexpr Duration kControlPatience = 1min;

}  // namespace

void ControlChannel::enqueue(std::string line, std::shared_ptr<const TapSockets> sockets) {
  line.push_back('\n');
  backlog_ += line.size();
  queue_.push_back({std::move(line), std::move(sockets)});
  queued_.notify();
}

Task<> ControlChannel::deliver() {
  for (;; queue_.pop_front()) {
    while (queue_.empty()) co_await queued_.wait(kUntilCancelled);
    const Outgoing& next = queue_.front();
    const Deadline deadline = after(kControlPatience);
    while (next.sockets && !sys::send_descriptors(socket_.fd(), ' ', next.sockets->numbers()))
      co_await socket_.writable(deadline);
    co_await socket_.write(next.line, deadline);
    backlog_ -= next.line.size();
  }
}

Task<std::string> ControlChannel::receive() {
  for (std::size_t scanned = 0;;) {
    if (const std::size_t end = input_.find('\n', scanned); end != std::string::npos) {
      std::string line = input_.substr(0, end);
      input_.erase(0, end + 1);
      co_return line;
    }
    scanned = input_.size();
    if (scanned > kMaxControlLine) throw Error(ErrorKind::protocol, "a message is too long");
    thread_local std::array<char, 64 * kKiB> buffer;
    const auto count = takes_descriptors_ ? sys::receive_descriptors(socket_.fd(), buffer, descriptors_)
                                          : sys::try_read(socket_.fd(), buffer);
    if (count == 0) throw Error(ErrorKind::unavailable, "it has ended");
    input_.append(buffer.data(), count.value_or(0));
    if (!count) co_await socket_.readable(kUntilCancelled);
  }
}

TapSockets ControlChannel::take_sockets() { return take_tap_sockets(descriptors_); }

TapSockets take_tap_sockets(std::deque<sys::Fd>& descriptors) {
  TapSockets sockets;
  for (sys::Fd* slot : {&sockets.tcp, &sockets.dns, &sockets.other_udp, &sockets.names}) {
    if (descriptors.empty()) throw Error(ErrorKind::protocol, "a sandbox's sockets are missing");
    *slot = std::move(descriptors.front());
    descriptors.pop_front();
  }
  return sockets;
}

}  // namespace paddock::egress
