#pragma once

#include <optional>
#include <string>
#include <vector>

#include "egress/gateway/audit.h"
#include "egress/gateway/header_rules.h"

namespace paddock::egress {

// For trailers, which some servers merge into the headers after those have been judged.
void remove_credentials(http::Headers& fields);

// Puts secrets into one sandbox's requests. A secret goes only where both it and its credential say, and
// only in TLS unless both say http://. The policy's header rules come after its credentials.
class Credentials {
 public:
  struct Outcome {
    std::vector<std::string> secrets;  // The ids of those that went in.
    std::optional<Denial> denial;
  };

  Credentials(const model::NetworkPolicy& policy, const std::string& sandbox_id, const Secrets& secrets);

  // Whether any request there could get a secret.
  bool concern(const Destination& destination) const;
  // A host may keep what it was sent, so these are for all its answers, on any port.
  Needles needles_for(const Destination& destination) const;
  bool uses(const std::string& secret_id) const;

  // Whether `apply` must see the whole body.
  bool need_body(const http::Head& request, const Destination& destination, bool secure,
                 const RequestFacts& facts) const;
  Outcome apply(http::Head& request, std::string_view body, const Destination& destination, bool secure,
                const RequestFacts& facts) const;
  bool still_give(const std::vector<std::string>& secret_ids, const Destination& destination, bool secure,
                  const RequestFacts& facts) const;

 private:
  struct Binding {
    model::Credential credential;
    std::optional<model::Target> to;
    std::string placeholder;
  };
  using Match = std::pair<const Binding*, const HeldSecret*>;

  // The bindings for which `covers` holds of their own destination and of one of their secret's.
  template <class Covers>
  std::vector<Match> matching(Covers covers) const;
  std::vector<Match> matching_request(const Destination& destination, bool secure,
                                      const RequestFacts& facts) const;

  std::vector<Binding> bindings_;
  HeaderRules header_rules_;
  const Secrets* secrets_;
  bool has_own_proxy_;
};

}  // namespace paddock::egress
