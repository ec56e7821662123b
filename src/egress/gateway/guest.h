#pragma once

#include <memory>
#include <string>

#include <boost/intrusive/list.hpp>

#include "egress/gateway/audit.h"
#include "egress/gateway/commons.h"
#include "egress/gateway/stand_ins.h"
#include "egress/gateway/upstreams.h"
#include "http/relay/socket.h"

namespace paddock::egress {

// Something open, which a change of policy must reach.
class Flow
    : public boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  // Cuts it if it is no longer allowed as it is.
  virtual void review() = 0;

 protected:
  ~Flow() = default;
};

// Counts what a sandbox has open.
class Tally {
 public:
  // Null at the limit. It is given back with its last copy.
  std::shared_ptr<void> try_take(std::size_t limit) const {
    return static_cast<std::size_t>(token_.use_count()) <= limit ? token_ : nullptr;
  }

 private:
  std::shared_ptr<void> token_ = std::make_shared<char>();
};

// One sandbox, as its gateway knows it: its policy, its limits and all that it has open.
class Guest : public std::enable_shared_from_this<Guest> {
 public:
  Guest(Commons& shared, std::string sandbox_id, const model::NetworkPolicy& policy);

  void start(TapSockets sockets);
  void set_policy(const model::NetworkPolicy& policy);
  void review_flows();

  void add(Flow& flow) { flows_.push_back(flow); }
  Task<sys::IpAddress> stand_in_for(std::string name);
  Destination destination_at(const sys::IpEndpoint& endpoint) const;

  // The judge's ruling, with the fence around an address, and with inspection where a secret may go.
  Ruling rule_on(const Destination& destination, const RequestFacts* request = nullptr) const;
  // Under a treatment that screens: whether a connection to `destination` may carry another host's name.
  bool may_claim(const std::string& name, const Destination& destination) const;

  Commons& commons;
  const std::string id;
  Judge judge;
  Credentials credentials;
  std::optional<model::SandboxProxy> proxy;
  Way way = 0;
  Audit audit;
  Upstreams upstreams{*this};

  Tally connections;
  Tally requests;
  Tally dials;
  Tally lookups;
  Tally held_bodies;
  sys::TokenBucket dns_rate{500, 2000};
  sys::TokenBucket new_certificates{20, 200};
  const std::shared_ptr<sys::TokenBucket> bandwidth;
  const std::shared_ptr<http::Backlog> backlog = std::make_shared<http::Backlog>();

  sys::TaskGroup tasks;

 private:
  Task<> load_and_serve(TapSockets sockets);

  StandIns stand_ins_;
  sys::Fd names_file_;
  boost::intrusive::list<Flow, boost::intrusive::constant_time_size<false>> flows_;
};

// For a ruling that does not allow.
Denial denial_of(const Ruling& ruling, const Destination& destination);
Denial fenced_off(std::string_view what);

}  // namespace paddock::egress
