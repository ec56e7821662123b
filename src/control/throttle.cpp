#include "control/throttle.h"

namespace paddock::control {
namespace {

constexpr double kBurstSeconds = 5;
constexpr std::uint64_t kMostHeldBytes = std::uint64_t{256} << 20;
constexpr std::int64_t kReservedRequests = 8;

}  // namespace

void Throttle::set_limits(const model::TenantLimits& limits) {
  const model::TenantLimits before = std::exchange(limits_, limits);
  if (limits.requests_per_second != before.requests_per_second) {
    const auto rate = static_cast<double>(limits.requests_per_second.value_or(0));
    rate_ = rate > 0 ? std::optional(sys::TokenBucket(rate, rate * kBurstSeconds)) : std::nullopt;
  }
  if (limits.concurrent_starts != before.concurrent_starts)
    starts_ =
        limits.concurrent_starts ? std::make_shared<sys::Semaphore>(*limits.concurrent_starts) : nullptr;
}

Throttle::Ticket Throttle::admit_request(bool may_use_reserve) {
  const std::optional<std::int64_t>& most = limits_.concurrent_requests;
  if (most && std::cmp_greater_equal(requests_, *most + (may_use_reserve ? kReservedRequests : 0))) {
    throw Error(ErrorKind::rate_limited, "the tenant {} already has {} requests and streams in progress",
                tenant_, *most)
        .with("limit", "concurrent_requests");
  }
  if (rate_ && !rate_->try_take() && !(may_use_reserve && reserve_.try_take())) {
    throw Error(ErrorKind::rate_limited, "the tenant {} may send {} requests a second", tenant_,
                limits_.requests_per_second.value())
        .with("limit", "requests_per_second");
  }
  ++requests_;
  return {this, [self = shared_from_this()](void*) { --self->requests_; }};
}

Throttle::Ticket Throttle::hold_bytes(std::uint64_t bytes) {
  if (held_bytes_ + bytes > kMostHeldBytes) {
    throw Error(ErrorKind::rate_limited, "the tenant {} already has {} MiB of requests in progress", tenant_,
                held_bytes_ >> 20);
  }
  held_bytes_ += bytes;
  return {this, [self = shared_from_this(), bytes](void*) { self->held_bytes_ -= bytes; }};
}

Task<Throttle::Ticket> Throttle::take_start_turn(std::uint64_t count, Deadline deadline) {
  const std::shared_ptr<sys::Semaphore> starts = starts_;  // The limit may change meanwhile.
  if (!starts) co_return nullptr;
  sys::Semaphore::Permit turn = co_await starts->acquire(std::min(count, starts->capacity()), deadline);
  if (!turn) {
    throw Error(ErrorKind::rate_limited, "the tenant {} may start {} sandboxes at once, and many are waiting",
                tenant_, starts->capacity())
        .with("limit", "concurrent_starts");
  }
  co_return Ticket(starts.get(), [starts, turn = std::move(turn)](void*) mutable { turn.reset(); });
}

}  // namespace paddock::control
