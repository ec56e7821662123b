#include "guest/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include <cstring>

#include "model/network.h"
#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {
namespace {

sockaddr socket_address(const char* text) {
  sockaddr_in address{.sin_family = AF_INET};
  ::inet_pton(AF_INET, text, &address.sin_addr);
  return std::bit_cast<sockaddr>(address);
}

ifreq request_about(std::string_view interface) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

void bring_up(const sys::Fd& socket, const char* interface) {
  ifreq request = request_about(interface);
  sys::check(::ioctl(socket.get(), SIOCGIFFLAGS, &request), "find {}", interface);
  request.ifr_flags |= IFF_UP;
  sys::check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "bring up {}", interface);
}

}  // namespace

void configure_network() {
  // Router solicitations would keep waking an idle guest.
  sys::write_file("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");
  const sys::Fd socket(sys::check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  ifreq request = request_about("eth0");
  request.ifr_addr = socket_address(model::kGuestAddress);
  sys::check(::ioctl(socket.get(), SIOCSIFADDR, &request), "give eth0 its address");
  request.ifr_netmask = socket_address("255.255.255.252");
  sys::check(::ioctl(socket.get(), SIOCSIFNETMASK, &request), "give eth0 its netmask");
  bring_up(socket, "lo");
  bring_up(socket, "eth0");

  rtentry route{};
  route.rt_dst = route.rt_genmask = socket_address("0.0.0.0");
  route.rt_gateway = socket_address(model::kGatewayAddress);
  route.rt_flags = RTF_UP | RTF_GATEWAY;
  sys::check(::ioctl(socket.get(), SIOCADDRT, &route), "add the default route");

  constexpr const char* kResolverFile = "/etc/resolv.conf";
  const std::string resolver = fmt::format("nameserver {}\n", model::kGatewayAddress);
  if (sys::read_file_if_exists(kResolverFile) == resolver) return;
  fs::remove(kResolverFile);  // It may be a link to a service that does not run here.
  sys::write_file(kResolverFile, resolver, 0644);
}

}  // namespace paddock::guest
