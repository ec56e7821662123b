#include "sys/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace paddock::sys {
namespace {

Fd make_socket(int family, int flags = 0) {
  return Fd(check(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "make a socket"));
}

constexpr std::size_t kMaxDescriptors = 8;

// Goes through a descriptor for the folder, which keeps the address short.
template <class Call>
Fd open_unix(const fs::path& path, Call call, std::string_view action) {
  const Fd folder = open_file(path.parent_path(), O_PATH | O_DIRECTORY);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  (path_of(folder) / path.filename()).native().copy(address.sun_path, sizeof address.sun_path - 1);
  Fd socket = make_socket(AF_UNIX, SOCK_NONBLOCK);
  check(call(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "{} {}", action,
        path.native());
  return socket;
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList resolve(const std::string& host, const std::string& port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    throw Error(ErrorKind::invalid, "cannot resolve {}: {}", quote(host), ::gai_strerror(error));
  }
  return {found, ::freeaddrinfo};
}

}  // namespace

Fd listen_unix(const fs::path& path) {
  Fd socket = open_unix(path, ::bind, "bind");
  check(::listen(socket.get(), SOMAXCONN), "listen on {}", path.native());
  return socket;
}

Fd connect_unix(const fs::path& path) { return open_unix(path, ::connect, "connect to"); }

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

bool send_descriptors(int socket, char byte, std::span<const int> descriptors) {
  iovec data{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = std::span(control).first(CMSG_SPACE(descriptors.size_bytes())).size();
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  const ssize_t sent = ::sendmsg(socket, &message, MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return false;
  check(sent, "send a descriptor");
  return true;
}

std::optional<std::size_t> receive_descriptors(int socket, std::span<char> buffer,
                                               std::deque<Fd>& descriptors) {
  iovec data{.iov_base = buffer.data(), .iov_len = buffer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const ssize_t count = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (count < 0) return errno == EAGAIN ? std::nullopt : std::optional<std::size_t>(0);
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  for (std::size_t at = 0; header != nullptr && at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
    descriptors.emplace_back(descriptor);
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) throw Error::system(EMFILE, "receive descriptors");
  return count;
}

TcpListener listen_tcp(const std::string& host, const std::string& port) {
  const AddressList address = resolve(host, port);
  Fd socket = make_socket(address->ai_family);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit these.
  // Keeps what is in flight to a slow reader well below the output that a guest retains for a resume.
  set_option(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(256 * kKiB));
  check(::bind(socket.get(), address->ai_addr, address->ai_addrlen), "listen on {}:{}", host, port);
  check(::listen(socket.get(), SOMAXCONN), "listen on {}:{}", host, port);

  check(::getsockname(socket.get(), address->ai_addr, &address->ai_addrlen), "read the listening address");
  std::array<char, NI_MAXHOST> bound_host{};
  std::array<char, NI_MAXSERV> bound_port{};
  ::getnameinfo(address->ai_addr, address->ai_addrlen, bound_host.data(), bound_host.size(),
                bound_port.data(), bound_port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string ip = bound_host.data();
  return {.socket = std::move(socket),
          .address = (address->ai_family == AF_INET6 ? "[" + ip + "]" : ip) + ":" + bound_port.data(),
          .loopback = ip.starts_with("127.") || ip == "::1"};
}

Fd connect_tcp(const std::string& host, const std::string& port, Duration patience) {
  const AddressList addresses = resolve(host, port);
  int cause = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Fd socket = make_socket(address->ai_family);
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket.get(), SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = patience / 1s, .tv_usec = 0});
    if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0) return socket;
    cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  throw Error(ErrorKind::unavailable, "cannot connect to {}:{}: {}", host, port,
              std::generic_category().message(cause));
}

Task<Fd> accept(Stream& listener) {
  for (;;) {
    Fd socket(::accept4(listener.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket) co_return socket;
    if (errno != EAGAIN && errno != ECONNABORTED) check(-1, "accept a connection");
    co_await listener.readable(kUntilCancelled);
  }
}

}  // namespace paddock::sys
