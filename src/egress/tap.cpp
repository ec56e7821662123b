#include "egress/tap.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstdio>

#include "sys/ip.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

enum : std::uint8_t { kVmmFd = 3, kResultFd, kNamesFd };

constexpr std::uint16_t kTcpPort = 1;
constexpr std::uint16_t kDnsPort = 53;
constexpr Duration kTapPatience = 2min;

// Every address but the guest's is local, which also makes a forged source a martian. Both ends have fixed
// hardware addresses, so what a restored guest remembers is right.
std::string link_commands() {
  return fmt::format(R"(link set lo up
link set {0} address 02:00:00:00:00:01 up
address replace {1} peer {2} dev {0}
neighbour replace {2} lladdr {3} dev {0} nud permanent
route replace local default dev lo table main
)",
                     jail::kTapName, model::kGatewayAddress, model::kGuestAddress, model::kGuestMac);
}

// What a program sends comes straight back in on loopback, where the firewall takes it for a guest's.
std::string loopback_commands() {
  return fmt::format(R"(link set lo up
address replace {0} dev lo
route replace local default dev lo src {0} table main
)",
                     model::kGuestAddress);
}

// tproxy keeps no state, so a guest cannot fill the host's table of connections. With no gateway's socket
// there, the kernel refuses TCP and UDP by itself.
std::string firewall_commands() {
  return fmt::format(R"(flush ruleset
table ip paddock {{
  chain from_guest {{
    type filter hook prerouting priority mangle; policy drop
    meta l4proto tcp tproxy to :{} accept
    meta l4proto tcp accept
    meta l4proto udp accept
    reject with icmp type admin-prohibited
  }}
}}
)",
                     kTcpPort);
}

sys::Fd make_ip_socket(int type, int protocol) {
  return sys::Fd(
      sys::check(::socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol), "make a socket"));
}

void bind_everywhere(const sys::Fd& socket, std::uint16_t port) {
  // An earlier server's gateway may not have ended yet.
  sys::set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  sys::set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 1);
  sockaddr_storage address{};
  const socklen_t length = sys::IpEndpoint{sys::IpAddress::from_v4(INADDR_ANY), port}.store(address);
  sys::check(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), length), "bind port {}", port);
}

TapSockets make_sockets() {
  TapSockets sockets{.tcp = make_ip_socket(SOCK_STREAM, 0),
                     .dns = make_ip_socket(SOCK_DGRAM, 0),
                     .other_udp = make_ip_socket(SOCK_RAW, IPPROTO_UDP),
                     .names = sys::Fd(kNamesFd)};
  sys::set_option(sockets.tcp.get(), IPPROTO_IP, IP_TRANSPARENT, 1);
  sys::set_option(sockets.tcp.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  // The guest is no distance away, so small buffers do, and they bound what it can make the kernel hold.
  sys::set_option(sockets.tcp.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(256 * kKiB));
  bind_everywhere(sockets.tcp, kTcpPort);
  sys::check(::listen(sockets.tcp.get(), 1024), "listen for the guest");
  sys::set_option(sockets.dns.get(), IPPROTO_IP, IP_PKTINFO, 1);
  bind_everywhere(sockets.dns, kDnsPort);
  return sockets;
}

void configure_namespace(const std::string& links) {
  if (fs::exists("/proc/sys/net/ipv6")) sys::write_file("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1");
  // Every refusal arrives, so that clients fall back at once.
  sys::write_file("/proc/sys/net/ipv4/icmp_ratemask", "0");
  sys::write_file("/proc/sys/net/ipv4/tcp_rmem", "4096 131072 1048576");
  sys::run_program({"nft", "-f", "-"}, kTapPatience, firewall_commands());
  sys::run_program({"ip", "-batch", "-"}, kTapPatience, links);
}

TapSockets run_tap_helper(const sys::Fd& vmm, const sys::Fd& names, const std::string& links) {
  const sys::Fd input = sys::make_sealed_file("links", links);
  const sys::Fd output = sys::make_memory_file("output");
  const auto [ours, theirs] = sys::make_socket_pair();
  // Only a process with one thread can enter a user namespace.
  sys::Process helper = sys::spawn({"/proc/self/exe", std::string(kTapCommand)},
                                   {input.get(), -1, output.get(), vmm.get(), theirs.get(), names.get()});
  const sys::ExitStatus status = helper.wait_blocking(kTapPatience).value();
  if (!status.success()) {
    const std::string cause = sys::read_file(sys::path_of(output));
    throw Error(ErrorKind::failed_precondition, "cannot set up the sandbox's network: {}",
                cause.empty() ? "the helper " + status.describe() : cause);
  }
  std::array<char, 1> byte{};
  std::deque<sys::Fd> descriptors;
  sys::receive_descriptors(ours.get(), byte, descriptors);
  return take_tap_sockets(descriptors);
}

}  // namespace

Task<std::shared_ptr<const TapSockets>> open_tap(sys::Workers& workers, sys::Fd vmm, fs::path names_file) {
  TapSockets sockets = co_await workers.run(
      [&] { return run_tap_helper(vmm, sys::open_file(names_file, O_RDWR | O_CREAT), link_commands()); });
  co_return std::make_shared<const TapSockets>(std::move(sockets));
}

Task<std::shared_ptr<const TapSockets>> capture_traffic_of(sys::Workers& workers, sys::Fd program) {
  TapSockets sockets = co_await workers.run(
      [&] { return run_tap_helper(program, sys::make_memory_file("names"), loopback_commands()); });
  co_return std::make_shared<const TapSockets>(std::move(sockets));
}

int tap_helper_main() {
  try {
    const std::string links = sys::read_file("/proc/self/fd/0");
    jail::enter_network_of(kVmmFd);
    const TapSockets sockets = make_sockets();
    configure_namespace(links);
    sys::send_descriptors(kResultFd, ' ', sockets.numbers());
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fputs(error.what(), stderr));
    return 1;
  }
}

}  // namespace paddock::egress
