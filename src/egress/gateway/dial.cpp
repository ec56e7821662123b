#include "egress/gateway/dial.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "egress/gateway/guest.h"
#include "egress/gateway/proxy.h"
#include "egress/gateway/tunnel.h"
#include "model/network_rules.h"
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

// Connects to an address that has passed its check.
using Connector = std::function<Task<std::unique_ptr<http::Socket>>(const Destination&, Deadline)>;

Task<Dialed> try_addresses(Commons& commons, Destination destination, bool resolves,
                           const AddressCheck& check, const Connector& connect) {
  Dialed dialed;
  std::vector<std::optional<sys::IpAddress>> candidates{destination.address};
  if (!destination.address && resolves) {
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
      dialed.socket = co_await connect(destination, until);
    } catch (const Error& error) {
      // The first failure says the most: a later one is often only that there is no IPv6.
      if (!std::exchange(tried, true))
        dialed.denial =
            Denial::failure(fmt::format("cannot connect to {}: {}", destination.text(), error.what()));
    }
  }
  co_return dialed;
}

Task<Dialed> dial_directly(Commons& commons, Destination destination, const AddressCheck& check) {
  const Connector connect = [&commons](const Destination& resolved, Deadline deadline) {
    return reach(commons, resolved, deadline);
  };
  co_return co_await try_addresses(commons, std::move(destination), !commons.settings.proxy_resolves_names,
                                   check, connect);
}

// The sandbox's rules are about its guest's traffic, and need not name its proxy. The operator's hold for
// both.
std::optional<Denial> object_to_proxy(Commons& commons, const Destination& proxy) {
  if (proxy.address && !commons.fence.lets_through({*proxy.address, proxy.port}))
    return fenced_off(proxy.text());
  const Ruling ruling = commons.ceiling.judge(proxy, nullptr);
  if (ruling.allowed && !ruling.depends_on_request && !ruling.treatment.only_web) return std::nullopt;
  return Denial{model::Reason::ceiling, "the operator allows no raw TCP to " + proxy.text()};
}

Task<> secure_proxy(Commons& commons, http::Socket& socket, const model::ProxyTls& tls,
                    const std::string& host, Deadline deadline) {
  std::optional<http::TlsClient> own;
  const http::TlsClient* client = tls.ca_pem ? &own.emplace(*tls.ca_pem) : nullptr;
  if (client == nullptr) client = co_await commons.tls_client();
  http::TlsSession session = client->connect_without_protocol(tls.server_name.value_or(host));
  co_await socket.secure(std::move(session), deadline);
}

Task<std::unique_ptr<http::Socket>> open_through(Commons& commons, const ProxyUrl& proxy,
                                                 const std::optional<model::ProxyTls>& tls,
                                                 Destination destination, Deadline deadline) {
  const auto address = sys::IpAddress::parse(proxy.host);
  const Destination own{address ? "" : proxy.host, address, proxy.port};
  const AddressCheck check = [&commons](const Destination& resolved) {
    return object_to_proxy(commons, resolved);
  };
  try {
    // Before any lookup.
    if (const auto denial = check(own)) throw Error(ErrorKind::forbidden, "{}", denial->message);
    Dialed dialed = co_await dial_directly(commons, own, check);
    if (!dialed.socket) throw Error(ErrorKind::unavailable, "{}", dialed.denial.message);
    if (tls) co_await secure_proxy(commons, *dialed.socket, *tls, proxy.host, deadline);
    co_await open_proxy_tunnel(*dialed.socket, proxy, destination, deadline);
    co_return std::move(dialed.socket);
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable, "the sandbox's proxy: {}", error.what());
  }
}

Task<Dialed> dial_through_own_proxy(Guest& guest, Destination destination, const AddressCheck& check) {
  Commons& commons = guest.commons;
  const auto password = commons.secrets.find(guest.proxy->password.id);
  if (password == commons.secrets.end())
    co_return Dialed{.denial = Denial::failure("the password of the sandbox's proxy cannot be read")};
  const auto [host, port] = model::HostAndPort::parse(guest.proxy->address);
  const ProxyUrl proxy{true, host, port, guest.proxy->user, password->second.value};
  const std::optional<model::ProxyTls> tls = guest.proxy->tls;
  // A host that a rule names may be one that only the proxy knows. Any other is checked by its address.
  const bool resolves = !commons.settings.proxy_resolves_names && !guest.rule_on(destination).names_the_host;
  const Connector connect = [&](const Destination& checked, Deadline deadline) {
    return open_through(commons, proxy, tls, checked, deadline);
  };
  co_return co_await try_addresses(commons, std::move(destination), resolves, check, connect);
}

}  // namespace

Task<Dialed> dial(Guest& guest, Destination destination, const AddressCheck& check) {
  std::shared_ptr<void> place = guest.dials.try_take(guest.commons.settings.max_connections);
  if (!place && guest.upstreams.close_one_idle()) place = guest.dials.try_take(SIZE_MAX);
  if (!place) co_return Dialed{.denial = {model::Reason::limit, "the sandbox has too many connections open"}};

  const Way way = guest.way;
  // No further address is tried by a way that the sandbox has left.
  const AddressCheck check_with_way = [&](const Destination& resolved) {
    return way == guest.way ? check(resolved) : changed_policy();
  };
  Task<Dialed> dialing = guest.proxy ? dial_through_own_proxy(guest, std::move(destination), check_with_way)
                                     : dial_directly(guest.commons, std::move(destination), check_with_way);
  Dialed dialed = co_await std::move(dialing);
  if (way != guest.way) co_return Dialed{.denial = changed_policy()};
  dialed.place = std::move(place);
  dialed.way = way;
  co_return dialed;
}

}  // namespace paddock::egress
