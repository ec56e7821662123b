#pragma once

#include "model/state.h"

// What happens to a sandbox that nobody uses.
namespace paddock::model {

// The mildest first.
enum class IdleAction : std::uint8_t { none, pause, suspend, stop, remove };
BOOST_DESCRIBE_ENUM(IdleAction, none, pause, suspend, stop, remove)

enum class IdleClock : std::uint8_t { access_idle, command_idle, guest_activity };
BOOST_DESCRIBE_ENUM(IdleClock, access_idle, command_idle, guest_activity)

struct IdleStage {
  IdleClock clock = IdleClock::access_idle;
  std::int64_t after_ms = 0;
  IdleAction action = IdleAction::none;
};
BOOST_DESCRIBE_STRUCT(IdleStage, (), (clock, after_ms, action))

// An end that no activity puts off. It begins anew whenever the sandbox is made to run.
struct Lease {
  std::int64_t length_ms = 0;
  IdleAction action = IdleAction::remove;  // Or `suspend`.
  bool keeps_memory = true;                // In a suspend.
  std::optional<Time> ends_at;             // Unset after a wake that failed.
};
BOOST_DESCRIBE_STRUCT(Lease, (), (length_ms, action, keeps_memory, ends_at))

struct IdlePolicy {
  bool wake_on_access = false;  // A command is an access too.
  bool wake_on_command = false;
  std::vector<IdleStage> stages{{IdleClock::access_idle, 6 * 3'600'000L, IdleAction::suspend}};
  // How long after the last access the guest's own work still counts.
  std::optional<std::int64_t> max_guest_extension_ms;
  std::optional<Lease> lease;
  std::optional<std::int64_t>
      retention_ms;  // How long it may stay suspended, stopped or failed before it is deleted.

  // The one stage, if this is no more than a timeout that suspends or deletes.
  const IdleStage* as_timeout() const;
};
BOOST_DESCRIBE_STRUCT(IdlePolicy, (),
                      (wake_on_access, wake_on_command, stages, max_guest_extension_ms, lease, retention_ms))

// When each last happened.
struct Activity {
  Time access;
  Time command;
  Time guest;

  static Activity at(Time time) { return {time, time, time}; }
};
BOOST_DESCRIBE_STRUCT(Activity, (), (access, command, guest))

struct DueStage {
  Time at;
  IdleStage stage;
};

void validate(const IdlePolicy& policy);

// When its lease ends, if that would change a sandbox in `state`. One that is put away has no end.
std::optional<Time> lease_end(const IdlePolicy& policy, SandboxState state);
// When it is deleted, if it has been in `state` since then.
std::optional<Time> retention_end(const IdlePolicy& policy, SandboxState state, Time since);
void renew_lease(IdlePolicy& policy, Time now, std::int64_t at_least_ms = 0);

// Of the stages that would change a sandbox in `state`, the harshest that is due by `now`, or else the next.
std::optional<DueStage> next_stage(const IdlePolicy& policy, const Activity& activity, SandboxState state,
                                   Time now);

// When its lease or a stage will next change it, if nothing happens meanwhile.
std::optional<Time> next_end(const IdlePolicy& policy, const Activity& activity, SandboxState state);

}  // namespace paddock::model
