#include "egress/gateway/upstreams.h"

#include "egress/gateway/nested_tls.h"
#include "egress/gateway/tunnel.h"

namespace paddock::egress {
namespace {

constexpr Duration kUpstreamHandshakePatience = 30s;
constexpr Duration kRecentlyUsed = 1s;
constexpr std::size_t kSweepEvery = 1024;

Destination at_address(Destination destination, const Upstream& upstream) {
  destination.address = upstream.address;
  return destination;
}

}  // namespace

std::optional<Upstream> Upstreams::take(const Route& route, bool recent, const AddressCheck& check) {
  const auto pool = pools_.find(route.key);
  if (pool == pools_.end()) return std::nullopt;
  std::vector<Upstream>& open = pool->second.open;
  for (auto next = open.end(); next != open.begin();) {
    const auto connection = (--next)->connection.lock();
    const bool shared = connection && connection->is_multiplexed();
    if (!connection || (!shared && !connection->can_open())) {
      next = open.erase(next);
    } else if (!shared && recent && guest_.commons.reactor.now() > next->idle_since + kRecentlyUsed) {
      break;
    } else if (connection->can_open() && next->way == guest_.way &&
               !check(at_address(route.destination, *next))) {
      Upstream found = *next;
      if (!shared) open.erase(next);
      return found;
    }
  }
  return std::nullopt;
}

Task<Upstreams::Connected> Upstreams::connect(Route& route, const AddressCheck& check) {
  try {
    // A burst of streams waits for one connection, which will most likely carry them all.
    sys::KeyedMutex::Guard turn;
    if (route.http2 && !route.leads_to_http1) {
      turn = co_await first_dials_.lock(route.key, after(2 * kUpstreamHandshakePatience));
      if (auto found = take(route, true, check)) co_return Connected{.upstream = std::move(found)};
      if (route.leads_to_http1) turn.reset();
    }
    Dialed dialed = std::exchange(route.spare, {});
    if (!dialed.socket || dialed.socket->may_have_input() || dialed.way != guest_.way)
      dialed = co_await dial(guest_, route.destination, check);
    // After a failure too, so that those who wait do not fail one by one.
    route.leads_to_http1 = true;
    if (!dialed.socket) co_return Connected{.denial = std::move(dialed.denial)};
    if (route.secure) {
      if (dialed.socket->is_secure())
        dialed.socket = plain_socket_over(guest_.commons.reactor, std::move(dialed.socket));
      const http::TlsClient* client = co_await guest_.commons.tls_client();
      co_await dialed.socket->secure(client->connect_to(route.host, route.http2),
                                     after(kUpstreamHandshakePatience));
    }
    if (dialed.way != guest_.way) co_return Connected{.denial = changed_policy()};
    const bool http2 = route.secure ? dialed.socket->chose_http2() : route.http2;
    route.leads_to_http1 = !http2;
    const auto start = http2 ? http::Connection::start_http2 : http::Connection::start_http1;
    Upstream upstream{start(std::move(dialed.socket), {nullptr, guest_.backlog, std::move(dialed.place)}),
                      dialed.address, dialed.way};
    if (http2) keep(route, upstream);
    co_return Connected{.upstream = std::move(upstream)};
  } catch (const Error& error) {
    co_return Connected{.denial = Denial::failure(
                            fmt::format("cannot reach {}: {}", route.destination.text(), error.what()))};
  }
}

void Upstreams::give_back(const Route& route, Upstream upstream) {
  const auto connection = upstream.connection.lock();
  if (connection && !connection->is_multiplexed() && connection->can_open()) keep(route, std::move(upstream));
}

void Upstreams::keep(const Route& route, Upstream upstream) {
  auto pool = pools_.find(route.key);
  if (pool == pools_.end()) {
    if (++kept_since_sweep_ % kSweepEvery == 0) review();
    pool = pools_.emplace(route.key, Pool{route.destination, {}}).first;
  }
  upstream.idle_since = guest_.commons.reactor.now();
  pool->second.open.push_back(std::move(upstream));
}

bool Upstreams::close_one_idle() {
  for (auto& [key, pool] : pools_) {
    for (auto next = pool.open.begin(); next != pool.open.end(); ++next) {
      const auto connection = next->connection.lock();
      if (!connection || !connection->is_idle()) continue;
      connection->cut();
      pool.open.erase(next);
      return true;
    }
  }
  return false;
}

void Upstreams::review() {
  for (auto next = pools_.begin(); next != pools_.end();) {
    Pool& pool = next->second;
    std::erase_if(pool.open, [&](const Upstream& upstream) {
      const auto connection = upstream.connection.lock();
      const bool allowed = connection && upstream.way == guest_.way &&
                           guest_.rule_on(at_address(pool.destination, upstream)).allowed;
      if (connection && !allowed) connection->cut();
      return !allowed;
    });
    next = pool.open.empty() ? pools_.erase(next) : std::next(next);
  }
}

}  // namespace paddock::egress
