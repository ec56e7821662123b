#include "egress/gateway/proxy.h"

#include <netinet/in.h>

#include "sys/crypto.h"
#include "sys/files.h"

namespace paddock::egress {
namespace {

Task<> await_more(http::Socket& socket, Deadline deadline) {
  const bool grew = co_await socket.wait_for_input(deadline);
  if (!grew || socket.arrived().size() > 256 * kKiB)
    throw Error(ErrorKind::unavailable, "it gives no answer");
}

Task<std::string> take_bytes(http::Socket& socket, std::size_t count, Deadline deadline) {
  while (socket.arrived().size() < count) co_await await_more(socket, deadline);
  std::string bytes(socket.arrived().substr(0, count));
  socket.skip(count);
  co_return bytes;
}

Task<> open_http_tunnel(http::Socket& socket, const ProxyUrl& proxy, const Destination& destination,
                        Deadline deadline) {
  const std::string target =
      Destination{destination.address ? "" : destination.name, destination.address, destination.port}.text();
  std::string request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", target);
  if (!proxy.user.empty()) {
    sys::append_base64(request.append("Proxy-Authorization: Basic "), proxy.user + ":" + proxy.password);
    request += "\r\n";
  }
  socket.write(request + "\r\n");
  while (socket.arrived().find("\r\n\r\n") == std::string_view::npos) co_await await_more(socket, deadline);
  const std::string_view reply = socket.arrived();
  if (!reply.starts_with("HTTP/1.1 2") && !reply.starts_with("HTTP/1.0 2"))
    throw Error(ErrorKind::unavailable, "it answers {}", sys::quote(reply.substr(0, reply.find('\r')), 64));
  socket.skip(reply.find("\r\n\r\n") + 4);
}

std::string with_length(std::string_view text) { return static_cast<char>(text.size()) + std::string(text); }

std::string socks_address(const Destination& destination) {
  sockaddr_storage storage{};
  sys::IpEndpoint{destination.address.value_or(sys::IpAddress()), 0}.store(storage);
  const auto bytes = [](const auto& value) {
    return std::string(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const std::string port = bytes(htons(destination.port));
  if (!destination.address) return '\3' + with_length(destination.name) + port;
  if (destination.address->is_v4())
    return '\1' + bytes(reinterpret_cast<sockaddr_in&>(storage).sin_addr) + port;
  return '\4' + bytes(reinterpret_cast<sockaddr_in6&>(storage).sin6_addr) + port;
}

// RFC 1928, with RFC 1929's password.
Task<> open_socks_tunnel(http::Socket& socket, const ProxyUrl& proxy, const Destination& destination,
                         Deadline deadline) {
  constexpr char kPassword = 2;
  socket.write(proxy.user.empty() ? std::string{5, 1, 0} : std::string{5, 2, 0, kPassword});
  std::string reply = co_await take_bytes(socket, 2, deadline);
  if (reply[0] != 5) throw Error(ErrorKind::unavailable, "it does not speak SOCKS5");
  if (reply[1] == kPassword) {
    socket.write('\1' + with_length(proxy.user) + with_length(proxy.password));
    reply = co_await take_bytes(socket, 2, deadline);
  }
  if (reply[1] != 0) throw Error(ErrorKind::unavailable, "it does not take our login");
  socket.write(std::string{5, 1, 0} + socks_address(destination));
  reply = co_await take_bytes(socket, 5, deadline);
  if (reply[1] != 0) throw Error(ErrorKind::unavailable, "it refuses, with SOCKS code {}", int{reply[1]});
  std::size_t rest_of_address = reply[3] == 1 ? 3 : 15;
  if (reply[3] == 3) rest_of_address = static_cast<std::uint8_t>(reply[4]);
  co_await take_bytes(socket, rest_of_address + 2, deadline);
}

}  // namespace

Task<> open_proxy_tunnel(http::Socket& socket, const ProxyUrl& proxy, const Destination& destination,
                         Deadline deadline) {
  return (proxy.is_socks ? open_socks_tunnel : open_http_tunnel)(socket, proxy, destination, deadline);
}

}  // namespace paddock::egress
