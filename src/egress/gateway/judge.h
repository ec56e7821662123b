#pragma once

#include <optional>
#include <string>
#include <vector>

#include "egress/settings.h"
#include "model/network.h"
#include "model/target.h"

// Decides, and does nothing.
namespace paddock::egress {

struct Destination {
  std::string host() const { return name.empty() ? address->text() : name; }
  std::string text() const;

  std::string name;                       // Empty if the guest gave an address.
  std::optional<sys::IpAddress> address;  // For a name, unset until the gateway has resolved it.
  std::uint16_t port = 0;
};

// Each is unset if a server might read it otherwise than we do. It then matches every rule that denies and
// none that allows.
struct RequestFacts {
  std::optional<std::string> method;
  std::optional<std::string> path;
  bool asks_for_echo = false;  // Its answer would be the request itself.
};

// Ignores the ports and the requests.
bool covers_host(const model::HostPattern& pattern, const Destination& destination);
bool covers_request(const model::Target& target, const RequestFacts& request, model::Action action);

// What the gateway does with a connection that is allowed.
struct Treatment {
  enum class Tls : std::uint8_t {
    relay,
    screen,      // Relayed, unless it names a host that has a rule against it. The same goes for HTTP's Host.
    check_name,  // Relayed, if it names the destination.
    terminate,
  };

  bool is_relay() const { return tls == Tls::relay; }
  Treatment with(const Treatment& other) const {
    return {std::max(tls, other.tls), only_web || other.only_web};
  }
  bool operator==(const Treatment&) const = default;

  Tls tls = Tls::relay;   // Unless it is `relay`, plain HTTP is judged too.
  bool only_web = false;  // What is neither TLS nor HTTP is refused.
};

struct Ruling {
  bool allowed = false;
  model::Reason reason = model::Reason::no_rule;
  std::string_view rule;  // The one that decided, if any. It lives as long as the judge.
  Treatment treatment;
  bool depends_on_request = false;
  bool by_public_rule = false;
  bool names_the_host = false;  // The rule is about a name, and not an address or the whole internet.
};

class RuleList {
 public:
  // A ceiling's "*" covers private addresses too, as those have a fence of their own.
  RuleList(const std::vector<model::Rule>& rules, const model::Profiles& profiles, bool is_ceiling);
  static RuleList ceiling_of(const Settings& settings);

  Ruling lookup(const std::string& name) const;
  // Without `request`, a connection is allowed if any request on it could be.
  Ruling judge(const Destination& destination, const RequestFacts* request) const;
  bool singles_out_names() const { return singles_out_names_; }

 private:
  struct Entry {
    model::Action action;
    model::Target target;
    std::string text;
  };

  bool covers(const Entry& entry, const Destination& destination) const;

  std::vector<Entry> entries_;
  bool is_ceiling_;
  bool singles_out_names_ = false;
};

// One sandbox's policy under the operator's ceiling. Both must allow, and the stricter treatment holds.
class Judge {
 public:
  Judge(const model::NetworkPolicy& policy, const model::Profiles& profiles, const RuleList& ceiling);

  // Whether any port of the name is allowed.
  Ruling lookup(const std::string& name) const;
  Ruling judge(const Destination& destination, const RequestFacts* request = nullptr) const;

 private:
  RuleList rules_;
  const RuleList* ceiling_;
  std::vector<model::HostPattern> passthrough_;
};

}  // namespace paddock::egress
