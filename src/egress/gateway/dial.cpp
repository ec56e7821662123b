#include "egress/gateway/dial.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "egress/gateway/guest.h"
#include "egress/gateway/proxy.h"
#include "sys/socket.h"

namespace paddock::egress {
namespace {

constexpr Duration kDialPatience = 30s;
// When there is another to try.
constexpr Duration kAddressPatience = 3s;

Task<std::unique_ptr<http::Socket>> connect_to(Commons& commons, sys::IpEndpoint endpoint,
                                               Deadline deadline) {
  sockaddr_storage address{};
  const socklen_t length = endpoint.store(address);
  sys::Fd fd(sys::check(::socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                        "make a socket"));
  sys::set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  sys::set_option(fd.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(256 * kKiB));
  // The guest's own probes end here, so these keep the path open and find a peer that has vanished.
  sys::set_option(fd.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  sys::set_option(fd.get(), IPPROTO_TCP, TCP_KEEPIDLE, 60);
  if (::connect(fd.get(), reinterpret_cast<sockaddr*>(&address), length) != 0 && errno != EINPROGRESS)
    throw Error(ErrorKind::unavailable, "{}", std::generic_category().message(errno));
  auto socket = std::make_unique<http::Socket>(commons.reactor, std::move(fd));
  co_await socket->wait_until_connected(deadline);
  co_return socket;
}

Task<std::unique_ptr<http::Socket>> connect_through_proxy(Commons& commons, Destination destination,
                                                          Deadline deadline) {
  const ProxyUrl& proxy = *commons.proxy;
  const Resolver::Answer found = co_await commons.resolver.addresses(proxy.host);
  std::string problem = found.problem;
  for (const sys::IpAddress& address : found.addresses) {
    const sys::IpEndpoint endpoint{address, proxy.port};
    try {
      std::unique_ptr<http::Socket> socket = co_await connect_to(commons, endpoint, deadline);
      co_await open_proxy_tunnel(*socket, proxy, destination, deadline);
      co_return socket;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  throw Error(ErrorKind::unavailable, "the operator's proxy: {}", problem);
}

Task<std::unique_ptr<http::Socket>> reach(Commons& commons, const Destination& resolved, Deadline deadline) {
  // What the operator has granted is on this side of the proxy.
  if (commons.proxy && (!resolved.address || commons.fence.is_outside(*resolved.address)))
    return connect_through_proxy(commons, resolved, deadline);
  return connect_to(commons, {*resolved.address, resolved.port}, deadline);
}

}  // namespace

Task<Dialed> dial(Guest& guest, Destination destination, const AddressCheck& check) {
  Commons& commons = guest.commons;
  Dialed dialed;
  dialed.place = guest.dials.try_take(commons.settings.max_connections);
  if (!dialed.place && guest.upstreams.close_one_idle()) dialed.place = guest.dials.try_take(SIZE_MAX);
  if (!dialed.place)
    co_return Dialed{.denial = {model::Reason::limit, "the sandbox has too many connections open"}};

  std::vector<std::optional<sys::IpAddress>> candidates{destination.address};
  if (!destination.address && !commons.settings.proxy_resolves_names) {
    const Resolver::Answer found = co_await commons.resolver.addresses(destination.name);
    candidates.assign(found.addresses.begin(), found.addresses.end());
    dialed.denial = Denial::failure(fmt::format("cannot resolve {}: {}{}", destination.name, found.problem,
                                                commons.proxy ? " (see egress.proxy_resolves_names)" : ""));
  }
  const Deadline deadline = after(kDialPatience);
  bool tried = false;
  for (std::size_t i = 0; i < candidates.size() && !dialed.socket && Clock::now() < deadline; ++i) {
    destination.address = dialed.address = candidates[i];
    if (std::optional<Denial> denial = check(destination)) {
      if (!tried) dialed.denial = std::move(*denial);
      continue;
    }
    try {
      const bool is_last = i + 1 == candidates.size() || commons.proxy;
      const Deadline until = is_last ? deadline : after(kAddressPatience);
      dialed.socket = co_await reach(commons, destination, until);
    } catch (const Error& error) {
      // The first failure says the most: a later one is often only that there is no IPv6.
      if (!std::exchange(tried, true))
        dialed.denial =
            Denial::failure(fmt::format("cannot connect to {}: {}", destination.text(), error.what()));
    }
  }
  co_return dialed;
}

}  // namespace paddock::egress
