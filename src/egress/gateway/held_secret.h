#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "egress/gateway/judge.h"
#include "egress/gateway/masking.h"
#include "egress/gateway/sigv4.h"

namespace paddock::egress {

struct HeldSecret {
  explicit HeldSecret(const model::SecretValue& secret);

  // Whether it has no destinations of its own, or `covers` holds of one.
  template <class Covers>
  bool may_go(Covers covers) const {
    return destinations.empty() || std::ranges::any_of(destinations, covers);
  }
  void add_to(Needles& needles) const;

  std::string value;
  std::vector<model::Target> destinations;
  std::optional<AwsKey> aws_key;
  Needles::value_type forms;
};

// A tenant's, by id.
using Secrets = std::map<std::string, HeldSecret>;

// These two are for where a secret may go: on port 443 and in TLS, unless `target` says otherwise.
bool covers_endpoint(const model::Target& target, const Destination& destination);
bool covers_use(const model::Target& target, const Destination& destination, bool secure,
                const RequestFacts& facts);

}  // namespace paddock::egress
