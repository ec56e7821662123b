#include "guest/ports.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "guest/sink.h"
#include "link/protocol.h"
#include "model/network.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxUnsentFromPort = 256 * kKiB;
constexpr std::size_t kLoopbackAddresses = 2;  // They are tried first.

// Its channel owns it.
class PortRelay {
 public:
  PortRelay(Poller& poller, link::Channel& channel, const link::PortRequest& request)
      : poller_(poller),
        channel_(channel),
        port_(request.port),
        attempt_(request.skips_loopback ? kLoopbackAddresses : 0) {}

  void advance() {
    if (channel_.closed() && socket_ && !input_ended_) {
      const linger reset{.l_onoff = 1, .l_linger = 0};  // The server must not take a cut for a proper end.
      ::setsockopt(socket_->fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
    if (channel_.closed() || is_over_) return;
    try {
      if (!is_connected_ && !connect()) return;
      pass_input();
      pass_output();
      is_over_ = input_ended_ && output_ended_;
      if (is_over_) channel_.finish();
    } catch (const Error& error) {
      is_over_ = true;
      link::send_error(channel_, error);
    }
    if (is_over_) socket_.reset();
  }

 private:
  bool connect() {
    static const std::array<std::string, 3> addresses{"::ffff:127.0.0.1", "::1",
                                                      fmt::format("::ffff:{}", model::kGuestAddress)};
    for (; attempt_ < addresses.size(); ++attempt_, socket_.reset()) {
      sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = htons(port_)};
      ::inet_pton(AF_INET6, addresses.at(attempt_).c_str(), &address.sin6_addr);
      if (!socket_) {
        sys::Fd socket(
            sys::check(::socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
        const int on = 1;
        ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        socket_.emplace(poller_, std::move(socket), EPOLLIN | EPOLLOUT | EPOLLET, [this] { advance(); });
      }
      // Asking again gives the outcome.
      is_connected_ =
          ::connect(socket_->fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
      if (is_connected_) channel_.send(link::MessageType::reply, sys::encode(link::Nothing{}));
      if (is_connected_ || errno == EINPROGRESS || errno == EALREADY) return is_connected_;
    }
    throw Error(ErrorKind::conflict, "nothing listens on port {} in the sandbox", port_)
        .with("reason", "port_not_listening");
  }

  void pass_input() {
    while (!input_ended_) {
      if (unwritten_.empty()) {
        std::optional<link::Message> message = channel_.receive();
        if (!message) return;
        input_ended_ = message->type == link::MessageType::end;
        if (input_ended_) ::shutdown(socket_->fd(), SHUT_WR);
        unwritten_ = input_ = std::move(message->payload);
        continue;
      }
      // A server that has stopped reading may still have answered, so its input is only dropped.
      const std::optional<std::size_t> count = sys::try_write(socket_->fd(), unwritten_);
      if (count == 0) return;
      was_reset_ = was_reset_ || !count;
      unwritten_.remove_prefix(count.value_or(unwritten_.size()));
    }
  }

  void pass_output() {
    while (!output_ended_ && channel_.unsent() < kMaxUnsentFromPort) {
      const ssize_t count = ::read(socket_->fd(), read_buffer().data(), read_buffer().size());
      if (count < 0 && errno == EAGAIN) return;
      output_ended_ = sys::check(count, "read from port {}", port_) == 0;
      channel_.send(output_ended_ ? link::MessageType::end : link::MessageType::data,
                    {read_buffer().data(), static_cast<std::size_t>(count)});
    }
    if (output_ended_ && was_reset_)
      throw Error(ErrorKind::conflict, "port {} has closed the connection", port_);
  }

  Poller& poller_;
  link::Channel& channel_;
  std::uint16_t port_;
  std::size_t attempt_;
  std::optional<Watch> socket_;
  std::string input_;
  std::string_view unwritten_;
  bool is_connected_ = false;
  bool input_ended_ = false;
  bool output_ended_ = false;
  bool was_reset_ = false;
  bool is_over_ = false;
};

}  // namespace

void relay_port(Poller& poller, const std::shared_ptr<link::Channel>& channel,
                const link::PortRequest& request) {
  const auto relay = std::make_shared<PortRelay>(poller, *channel, request);
  channel->on_change = [relay] { relay->advance(); };
  relay->advance();
}

}  // namespace paddock::guest
