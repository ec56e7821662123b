#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "egress/gateway/judge.h"
#include "sys/task.h"
#include "sys/token_bucket.h"

namespace paddock::egress {

// Why something was not done, in words for the guest and for the log.
struct Denial {
  static Denial of(const Ruling& ruling, std::string what, std::string allow);
  static Denial failure(std::string message) {
    return {.reason = model::Reason::upstream, .message = std::move(message)};
  }

  model::Reason reason = model::Reason::no_rule;
  std::string message;
  std::string allow;  // A rule that would help, if one would.
};

// What the guest tried. The views last for one call.
struct Attempt {
  model::Traffic traffic = model::Traffic::tcp;
  std::string_view host;
  std::uint16_t port = 0;
  std::string_view method;
  std::string_view target;
};

// One sandbox's log, until it is sent. Repeats are counted, and allows and denials have separate budgets,
// so that a flood of one cannot hide the other. Past a budget an entry loses its path, and past a second
// one it is only counted.
class Audit {
 public:
  Audit(std::string sandbox_id, sys::Event& grew) : sandbox_id_(std::move(sandbox_id)), grew_(grew) {}

  void allowed(const Attempt& attempt, std::string_view rule, const std::vector<std::string>& secrets = {});
  void denied(const Attempt& attempt, const Denial& denial);

  std::vector<model::EgressEntry> take();

 private:
  struct Budget {
    sys::TokenBucket detailed;
    sys::TokenBucket brief;
  };

  // Null if the attempt has been counted, and needs no entry of its own.
  model::EgressEntry* add(Attempt attempt, model::Verdict verdict, model::Reason reason,
                          std::string_view message);

  std::string sandbox_id_;
  sys::Event& grew_;
  Budget allows_{{1000, 10'000}, {100, 1000}};
  Budget denials_{{100, 1000}, {20, 200}};
  std::vector<model::EgressEntry> pending_;
  std::unordered_map<std::string, std::size_t> index_;
  std::string key_;
  std::int64_t dropped_ = 0;
};

// Percent-encodes all but printable ASCII, and cuts at `limit` bytes.
std::string printable(std::string_view text, std::size_t limit = 256);

}  // namespace paddock::egress
