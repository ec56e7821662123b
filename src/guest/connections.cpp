#include "guest/connections.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <cstring>

#include "guest/sink.h"
#include "model/network.h"

namespace paddock::guest {
namespace {

struct DiagRequest {
  nlmsghdr head;
  inet_diag_req_v2 body;
};

struct DiagReply {
  nlmsghdr head;
  inet_diag_msg body;
};

// Not those that are still connecting, which simply try again.
constexpr std::uint32_t kOpenStates =
    1U << TCP_ESTABLISHED | 1U << TCP_FIN_WAIT1 | 1U << TCP_FIN_WAIT2 | 1U << TCP_CLOSE_WAIT;

void ask(const sys::Fd& socket, std::uint16_t type, std::uint16_t flags, std::uint8_t family,
         const inet_diag_sockid& id) {
  const DiagRequest request{
      .head = {.nlmsg_len = sizeof request, .nlmsg_type = type, .nlmsg_flags = flags},
      .body = {.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = kOpenStates, .id = id}};
  ::send(socket.get(), &request, sizeof request, 0);
}

std::vector<inet_diag_sockid> list_connections(const sys::Fd& socket, std::uint8_t family) {
  ask(socket, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, family, {});
  std::vector<inet_diag_sockid> found;
  for (;;) {
    std::string_view rest(read_buffer().data(), sys::try_read(socket.get(), read_buffer()).value_or(0));
    if (rest.empty()) return found;
    while (!rest.empty()) {
      DiagReply reply{};
      std::memcpy(&reply, rest.data(), std::min(sizeof reply, rest.size()));
      if (reply.head.nlmsg_type != SOCK_DIAG_BY_FAMILY) return found;
      found.push_back(reply.body.id);
      rest.remove_prefix(std::min<std::size_t>(NLMSG_ALIGN(reply.head.nlmsg_len), rest.size()));
    }
  }
}

}  // namespace

void reset_outside_connections() {
  const sys::Fd socket(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (!socket) return;
  const in_addr_t own = ::inet_addr(model::kGuestAddress);
  for (const std::uint8_t family : {AF_INET, AF_INET6}) {
    const int word = family == AF_INET ? 0 : 3;  // An IPv6 socket ends its addresses with the IPv4 ones.
    for (const inet_diag_sockid& id : list_connections(socket, family)) {
      if (id.idiag_src[word] != own || id.idiag_dst[word] == own) continue;
      ask(socket, SOCK_DESTROY, NLM_F_REQUEST, family, id);
      sys::try_read(socket.get(), read_buffer());  // The error, if it has closed meanwhile.
    }
  }
}

}  // namespace paddock::guest
