#pragma once

#include <set>
#include <span>

#include "egress/gateway/held_secret.h"

namespace paddock::egress {

// Sets the headers that a sandbox's policy gives a host. One that lacks a secret is left out.
class HeaderRules {
 public:
  HeaderRules(const model::NetworkPolicy& policy, const std::string& sandbox_id, const Secrets& secrets);

  bool concern(const Destination& destination) const;
  void add_needles(const Destination& destination, Needles& needles) const;
  bool uses(const std::string& secret_id) const { return ids_.contains(secret_id); }

  // Adds to `used` what went in, by the names that the log has. False if the headers would be too large.
  bool apply(http::Headers& headers, const Destination& destination, bool secure, const RequestFacts& facts,
             std::vector<std::string>& used) const;
  // All the names that `apply` could add.
  std::vector<std::string> offers(const Destination& destination, bool secure,
                                  const RequestFacts& facts) const;

 private:
  struct Header {
    model::RuleHeader setting;
    std::vector<std::string> ids;  // Of its text, its secrets and its tokens.
    std::vector<std::string> names_in_log;
  };
  struct Rule {
    model::Target target;
    std::vector<Header> headers;
  };

  const Rule* rule_for(const Destination& destination) const;
  std::span<const Header> headers_for(const Destination& destination, bool secure,
                                      const RequestFacts& facts) const;
  bool can_fill(const Header& header, const Destination& destination, const RequestFacts& facts) const;
  // Stops soon after `room` bytes.
  std::string fill(std::string_view text, std::size_t room) const;

  std::vector<Rule> rules_;  // The closest fit comes first.
  std::map<std::string, std::string> token_ids_;
  std::set<std::string> ids_;
  const Secrets* secrets_;
};

}  // namespace paddock::egress
