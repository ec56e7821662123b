#include "egress/gateway/dns.h"

#include <libpsl.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <array>
#include <cstring>

#include "egress/gateway/dns_message.h"

namespace paddock::egress {
namespace {

constexpr Duration kDnsIdlePatience = 10s;
constexpr std::size_t kMaxPendingLookups = 256;

// Not "cluster.local" or "internal", whose records describe the operator's network.
bool is_under_public_suffix(const std::string& name) {
  return ::psl_is_public_suffix2(::psl_builtin(), &name[name.rfind('.') + 1],
                                 PSL_TYPE_ICANN | PSL_TYPE_NO_STAR_RULE) != 0;
}

// Under "the public internet" names may leave anyway, so the answer is true to the world's.
Task<std::optional<std::string>> answer_from_outside(Guest& guest, const DnsQuery& query,
                                                     const std::string& name, std::size_t room) {
  Commons& commons = guest.commons;
  const Attempt attempt{.traffic = model::Traffic::dns, .host = name};
  const int type = query.type();
  const bool wants_address = type == DnsQuery::kA || type == DnsQuery::kAaaa;
  const bool wants_records = (type == DnsQuery::kMx || type == DnsQuery::kTxt || type == DnsQuery::kSrv) &&
                             is_under_public_suffix(name);
  if ((!wants_address && !wants_records) || commons.settings.proxy_resolves_names) co_return std::nullopt;
  Task<Resolver::Answer> lookup =
      wants_address ? commons.resolver.addresses(name) : commons.resolver.records(name, type);
  const Resolver::Answer found = co_await std::move(lookup);
  if (!found.problem.empty()) {
    guest.audit.denied(attempt, Denial::failure(fmt::format("cannot resolve {}: {}", name, found.problem)));
    co_return found.does_not_exist ? query.no_such_name(found.problem) : query.failure(found.problem);
  }
  if (wants_records) {
    guest.audit.allowed(attempt, "*");
    co_return query.reply_from(found.message, room);
  }
  const auto reachable = [&](const sys::IpAddress& address) {
    return commons.fence.lets_through({address, 0});
  };
  if (std::ranges::any_of(found.addresses, reachable)) co_return std::nullopt;
  guest.audit.denied(attempt, fenced_off(name));
  co_return query.no_such_name("there is no such name");
}

Task<std::string> answer_query(Guest& guest, DnsQuery query, std::size_t room) {
  const auto parsed = model::parse_host_name(query.name());
  const std::string name = parsed.value_or(query.name());
  const Attempt attempt{.traffic = model::Traffic::dns, .host = name};
  const auto refuse = [&](const Denial& denial) {
    guest.audit.denied(attempt, denial);
    const std::string why = "Paddock: " + printable(denial.message);
    return denial.reason == model::Reason::limit ? query.failure(why) : query.no_such_name(why);
  };
  const auto place = guest.lookups.try_take(kMaxPendingLookups);
  if (!place || !guest.dns_rate.try_take()) co_return refuse({model::Reason::limit, "too many lookups"});
  if (!parsed || !query.is_plain())
    co_return refuse({model::Reason::malformed, "it is no question about one host's name"});
  if (name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa"))
    co_return query.no_such_name("addresses have no names here");

  Ruling ruling = guest.judge.lookup(name);
  if (ruling.allowed && ruling.by_public_rule) {
    const std::optional<std::string> reply = co_await answer_from_outside(guest, query, name, room);
    if (reply) co_return *reply;
    ruling = guest.judge.lookup(name);
  }
  if (!ruling.allowed) co_return refuse(Denial::of(ruling, name, name));
  guest.audit.allowed(attempt, ruling.rule);
  // No other records: no IPv6 to stall on, and no keys for an encrypted hello.
  if (query.type() != DnsQuery::kA) co_return query.empty_reply();
  const sys::IpAddress address = co_await guest.stand_in_for(name);
  co_return query.reply_with(address);
}

// Where a datagram came from and went to, so that the reply goes back the same way.
struct Envelope {
  msghdr header(iovec& data) {
    msghdr message{};
    message.msg_name = &sender;
    message.msg_namelen = sizeof sender;
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    return message;
  }

  sockaddr_in sender{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in_pktinfo))> control{};
};

Task<> answer_datagram(Guest& guest, std::shared_ptr<sys::Stream> socket, Envelope envelope, DnsQuery query) {
  const std::size_t room = query.room();
  std::string reply = co_await answer_query(guest, std::move(query), room);
  iovec data{reply.data(), reply.size()};
  const msghdr message = envelope.header(data);
  ::sendmsg(socket->fd(), &message, MSG_DONTWAIT);
}

}  // namespace

Task<> serve_dns(Guest& guest, sys::Stream socket) {
  const auto shared = std::make_shared<sys::Stream>(std::move(socket));
  for (;; co_await sys::yield()) {
    thread_local std::array<char, 2048> buffer;
    Envelope envelope;
    iovec data{buffer.data(), buffer.size()};
    msghdr message = envelope.header(data);
    const ssize_t size = ::recvmsg(shared->fd(), &message, MSG_DONTWAIT);
    if (size < 0) {
      co_await shared->readable(kUntilCancelled);
    } else if (auto query = DnsQuery::parse(std::string_view(buffer.data(), size))) {
      guest.tasks.spawn(answer_datagram(guest, shared, envelope, std::move(*query)));
    } else {
      guest.audit.denied({.traffic = model::Traffic::dns},
                         {model::Reason::malformed, "it is not a DNS query"});
    }
  }
}

Task<> serve_dns_over_tcp(Guest& guest, http::Socket& socket) {
  for (Deadline deadline = after(kDnsIdlePatience); !socket.congested();) {
    const std::string_view input = socket.arrived();
    const std::size_t size =
        input.size() < 2 ? 0
                         : static_cast<std::uint8_t>(input[0]) * 256U + static_cast<std::uint8_t>(input[1]);
    if (input.size() < size + 2) {
      const bool grew = co_await socket.wait_for_input(deadline);
      if (!grew) co_return;
      continue;
    }
    auto query = DnsQuery::parse(input.substr(2, size));
    socket.skip(size + 2);
    if (!query) {
      guest.audit.denied({.traffic = model::Traffic::dns},
                         {model::Reason::malformed, "it is not a DNS query"});
      co_return;
    }
    const std::string reply = co_await answer_query(guest, std::move(*query), UINT16_MAX);
    socket.write(std::string{static_cast<char>(reply.size() >> 8), static_cast<char>(reply.size())} + reply);
    co_await sys::yield();
    deadline = after(kDnsIdlePatience);
  }
}

Task<> log_other_udp(Guest& guest, sys::Stream copies) {
  for (;; co_await sys::yield()) {
    std::array<char, 60 + sizeof(udphdr)> packet{};
    const ssize_t size = ::recv(copies.fd(), packet.data(), packet.size(), MSG_DONTWAIT);
    if (size < 0) {
      co_await copies.readable(kUntilCancelled);
      continue;
    }
    iphdr ip{};
    udphdr udp{};
    std::memcpy(&ip, packet.data(), sizeof ip);
    std::memcpy(&udp, &packet.at(std::size_t{ip.ihl} * 4), sizeof udp);
    if (ntohs(udp.dest) == 53 || ip.saddr == ip.daddr) continue;
    const std::string host = guest.destination_at({sys::IpAddress::from_v4(ntohl(ip.daddr)), 0}).host();
    guest.audit.denied({.traffic = model::Traffic::udp, .host = host, .port = ntohs(udp.dest)},
                       {model::Reason::wrong_protocol, "UDP does not leave a sandbox"});
  }
}

}  // namespace paddock::egress
