#include "api/native/idle_policy.h"
#include "support.h"

namespace paddock::test {
namespace {

using model::IdleAction;
using model::IdleClock;
using model::OperationKind;
using model::SandboxState;

constexpr std::array kRecordedStates{SandboxState::running, SandboxState::paused, SandboxState::suspended,
                                     SandboxState::stopped, SandboxState::failed};

OperationKind any_action() {
  return static_cast<OperationKind>(pick(static_cast<std::size_t>(OperationKind::pause_sandbox),
                                         static_cast<std::size_t>(OperationKind::disable_sandbox_snapshots)));
}

model::IdlePolicy any_policy() {
  model::IdlePolicy policy{pick(0, 1) == 1, pick(0, 1) == 1, {}};
  for (const IdleClock clock : {IdleClock::access_idle, IdleClock::command_idle, IdleClock::guest_activity}) {
    model::IdleStage stage{.clock = clock};
    for (std::size_t count = pick(0, 3); count > 0; --count) {
      stage.after_ms += static_cast<std::int64_t>(pick(1, 5000));
      stage.action = static_cast<IdleAction>(pick(static_cast<std::size_t>(stage.action), 4));
      policy.stages.push_back(stage);
    }
  }
  return policy;
}

TEST(StateMachine, EndsInARecordedStateFromWhichASandboxCanRunAgain) {
  expect_always([] {
    SandboxState state = kRecordedStates.at(pick(0, kRecordedStates.size() - 1));
    for (std::size_t step = pick(1, 30); step > 0; --step) {
      const OperationKind kind = any_action();
      const bool with_memory = pick(0, 1) == 1;
      const auto transition = model::transition_of(kind, state, with_memory);
      if (!transition) continue;
      state = transition->to;
      RC_ASSERT(std::ranges::count(kRecordedStates, state) == 1);
      // So a request that is repeated, or that an idle timer has got ahead of, does no harm.
      RC_ASSERT(static_cast<bool>(model::transition_of(kind, state, with_memory).value().to == state));
      const OperationKind way_back =
          state == SandboxState::failed ? OperationKind::start_sandbox : OperationKind::wake_sandbox;
      RC_ASSERT(static_cast<bool>(model::transition_of(way_back, state).value().to == SandboxState::running));
    }
  });
}

TEST(StateMachine, DropsSavedMemoryOnlyWhenToldTo) {
  EXPECT_FALSE(model::transition_of(OperationKind::start_sandbox, SandboxState::suspended));
  for (const OperationKind kind : {OperationKind::wake_sandbox, OperationKind::restore_sandbox}) {
    EXPECT_EQ(model::transition_of(kind, SandboxState::suspended).value().through, SandboxState::restoring);
    EXPECT_EQ(model::transition_of(kind, SandboxState::suspended, false).value().through,
              SandboxState::starting);
  }
}

TEST(IdlePolicy, GetsHarsherAndNeverActsEarly) {
  expect_always([] {
    const model::IdlePolicy policy = any_policy();
    model::validate(policy);
    const Time start = Time(std::chrono::years(50));
    constexpr std::array kStateAfter{SandboxState::running, SandboxState::paused, SandboxState::suspended,
                                     SandboxState::stopped, SandboxState::deleting};
    IdleAction done = IdleAction::none;
    Time now = start + pick(0, 10'000) * 1ms;
    while (const auto due = model::next_stage(policy, model::Activity::at(start),
                                              kStateAfter.at(static_cast<std::size_t>(done)), now)) {
      RC_ASSERT(static_cast<bool>(due->stage.action > done && due->at == start + due->stage.after_ms * 1ms));
      now = std::max(now, due->at);
      done = due->stage.action;
      for (const model::IdleStage& stage : policy.stages)
        RC_ASSERT(static_cast<bool>(stage.action <= done || start + stage.after_ms * 1ms > now));
    }
    for (const model::IdleStage& stage : policy.stages) RC_ASSERT(static_cast<bool>(stage.action <= done));
  });
}

TEST(IdlePolicy, IsReadBackAsItIsShown) {
  expect_always([] {
    const model::IdlePolicy policy = any_policy();
    RC_ASSERT(sys::encode(api::native::parse_auto_lifecycle(api::native::view(policy))) ==
              sys::encode(policy));
  });
}

}  // namespace
}  // namespace paddock::test
