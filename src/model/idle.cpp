#include "model/idle.h"

namespace paddock::model {
namespace {

constexpr std::size_t kMaxStages = 100;
constexpr std::int64_t kLongestIdleMs = std::int64_t{UINT32_MAX} * 1000;

void require_of_idle_policy(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::invalid, "an idle policy {}", rule).with("field", "auto_lifecycle");
}

// The harshest action that would change nothing.
IdleAction action_behind(SandboxState state) {
  switch (state) {
    case SandboxState::running:
      return IdleAction::none;
    case SandboxState::paused:
      return IdleAction::pause;
    case SandboxState::suspended:
      return IdleAction::suspend;
    case SandboxState::stopped:
    case SandboxState::failed:
      return IdleAction::stop;
    default:
      return IdleAction::remove;
  }
}

bool is_put_away(SandboxState state) {
  return state == SandboxState::suspended || state == SandboxState::stopped;
}

Time idle_since(IdleClock clock, const IdlePolicy& policy, const Activity& activity) {
  if (clock == IdleClock::access_idle) return activity.access;
  if (clock == IdleClock::command_idle) return activity.command;
  return std::clamp(activity.guest, activity.access,
                    activity.access + policy.max_guest_extension_ms.value_or(kLongestIdleMs) * 1ms);
}

}  // namespace

const IdleStage* IdlePolicy::as_timeout() const {
  if (stages.size() != 1 || stages[0].clock != IdleClock::access_idle) return nullptr;
  const IdleAction action = stages[0].action;
  return action == IdleAction::suspend || action == IdleAction::remove ? stages.data() : nullptr;
}

void validate(const IdlePolicy& policy) {
  require_of_idle_policy(policy.stages.size() <= kMaxStages, "may have at most 100 stages");
  require_of_idle_policy(policy.max_guest_extension_ms.value_or(0) <= kLongestIdleMs,
                         "may wait at most 4294967295 seconds");
  if (policy.lease && (policy.lease->length_ms <= 0 || policy.lease->length_ms > kLongestIdleMs))
    throw Error(ErrorKind::invalid, "a timeout must be from 1 to 4294967295 seconds")
        .with("field", "timeout");
  std::map<IdleClock, IdleStage> latest;
  for (const IdleStage& stage : policy.stages) {
    const IdleStage before = std::exchange(latest[stage.clock], stage);
    require_of_idle_policy(stage.after_ms <= kLongestIdleMs, "may wait at most 4294967295 seconds");
    require_of_idle_policy(stage.after_ms > before.after_ms, "needs each condition set's `at` to rise");
    require_of_idle_policy(stage.action >= before.action, "may have no action milder than the one before it");
  }
}

std::optional<Time> lease_end(const IdlePolicy& policy, SandboxState state) {
  if (!policy.lease || is_put_away(state) || policy.lease->action <= action_behind(state))
    return std::nullopt;
  return policy.lease->ends_at;
}

std::optional<Time> retention_end(const IdlePolicy& policy, SandboxState state, Time since) {
  const bool is_kept = is_put_away(state) || state == SandboxState::failed;
  return policy.retention_ms && is_kept ? std::optional(since + *policy.retention_ms * 1ms) : std::nullopt;
}

void renew_lease(IdlePolicy& policy, Time now, std::int64_t at_least_ms) {
  if (policy.lease) policy.lease->ends_at = now + std::max(policy.lease->length_ms, at_least_ms) * 1ms;
}

std::optional<DueStage> next_stage(const IdlePolicy& policy, const Activity& activity, SandboxState state,
                                   Time now) {
  const auto urgency = [now](const DueStage& due) {
    return std::pair(std::max(due.at, now), -static_cast<int>(due.stage.action));
  };
  std::optional<DueStage> next;
  for (const IdleStage& stage : policy.stages) {
    const DueStage due{idle_since(stage.clock, policy, activity) + stage.after_ms * 1ms, stage};
    if (stage.action > action_behind(state) && (!next || urgency(due) < urgency(*next))) next = due;
  }
  return next;
}

std::optional<Time> next_end(const IdlePolicy& policy, const Activity& activity, SandboxState state) {
  const std::optional<Time> end = lease_end(policy, state);
  const std::optional<DueStage> due = next_stage(policy, activity, state, sys::now());
  return due ? std::min(due->at, end.value_or(Time::max())) : end;
}

}  // namespace paddock::model
