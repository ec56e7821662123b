#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "egress/gateway/dial.h"
#include "http/relay/leg.h"
#include "sys/keyed_mutex.h"

namespace paddock::egress {

// Where a guest's HTTP connection leads. Its requests go there, whatever they say.
struct Route {
  Route(Destination to, bool in_tls, bool in_http2)
      : destination(std::move(to)),
        host(destination.host()),
        secure(in_tls),
        http2(in_http2),
        key(fmt::format("{} {} {}", destination.text(), secure, http2)) {}

  Destination destination;
  std::string host;
  bool secure;
  bool http2;
  std::string key;
  Dialed spare;  // Made while it was not known who would speak first.
  bool has_had_request = false;
  bool leads_to_http1 = false;
};

struct Upstream {
  std::weak_ptr<http::Connection> connection;
  std::optional<sys::IpAddress> address;
  Way way = 0;
  Deadline idle_since;
};

// One sandbox's HTTP connections to the outside. They are never shared with another.
class Upstreams {
 public:
  struct Connected {
    std::optional<Upstream> upstream;
    Denial denial;
  };

  explicit Upstreams(Guest& guest) : guest_(guest) {}

  // One that is open and has room. `recent` rules out one that the server may be about to close.
  std::optional<Upstream> take(const Route& route, bool recent, const AddressCheck& check);
  Task<Connected> connect(Route& route, const AddressCheck& check);
  void give_back(const Route& route, Upstream upstream);

  bool close_one_idle();
  // Closes those that the policy no longer allows.
  void review();

 private:
  struct Pool {
    Destination destination;
    std::vector<Upstream> open;  // Idle ones, and all that are multiplexed.
  };

  void keep(const Route& route, Upstream upstream);

  Guest& guest_;
  std::map<std::string, Pool> pools_;
  sys::KeyedMutex first_dials_;
  std::size_t kept_since_sweep_ = 0;
};

}  // namespace paddock::egress
