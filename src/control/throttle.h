#pragma once

#include <memory>

#include "model/tenant.h"
#include "sys/semaphore.h"
#include "sys/token_bucket.h"

namespace paddock::control {

// Keeps one tenant to its share of the server's time.
class Throttle : public std::enable_shared_from_this<Throttle> {
 public:
  // Holds its place until it is destroyed or reset.
  using Ticket = std::shared_ptr<void>;

  explicit Throttle(std::string tenant) : tenant_(std::move(tenant)) {}

  void set_limits(const model::TenantLimits& limits);

  // Throws if the tenant asks too much. A request that manages keys has a small reserve beyond that, so that
  // a flood with a stolen key cannot keep it from being revoked.
  Ticket admit_request(bool may_use_reserve);
  std::size_t requests() const { return requests_; }

  // For what a request keeps in memory while it waits. Throws if the tenant has too much of that.
  Ticket hold_bytes(std::uint64_t bytes);

  // A tenant's starts wait here, and not in the node's queues, where they would be ahead of other tenants'.
  Task<Ticket> take_start_turn(std::uint64_t count, Deadline deadline);
  bool limits_starts() const { return starts_ != nullptr; }

 private:
  std::string tenant_;
  model::TenantLimits limits_;
  std::optional<sys::TokenBucket> rate_;
  sys::TokenBucket reserve_{5, 20};
  std::size_t requests_ = 0;
  std::uint64_t held_bytes_ = 0;
  std::shared_ptr<sys::Semaphore> starts_;
};

}  // namespace paddock::control
