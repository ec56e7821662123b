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

struct IdlePolicy {
  bool wake_on_access = false;  // A command is an access too.
  bool wake_on_command = false;
  std::vector<IdleStage> stages{{IdleClock::access_idle, 6 * 3'600'000L, IdleAction::suspend}};
  // How long after the last access the guest's own work still counts.
  std::optional<std::int64_t> max_guest_extension_ms;

  // The one stage, if this is no more than a timeout that suspends or deletes.
  const IdleStage* as_timeout() const;
};
BOOST_DESCRIBE_STRUCT(IdlePolicy, (), (wake_on_access, wake_on_command, stages, max_guest_extension_ms))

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

// Of the stages that would change a sandbox in `state`, the harshest that is due by `now`, or else the next.
std::optional<DueStage> next_stage(const IdlePolicy& policy, const Activity& activity, SandboxState state,
                                   Time now);

}  // namespace paddock::model
