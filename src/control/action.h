#pragma once

#include "control/commons.h"

namespace paddock::control {

// One lifecycle operation, carried out. Its effect and its success are one commit. Before that the node does
// only what can be undone, and after it only what a restarted server would do by itself.
class Action {
 public:
  Action(Commons& commons, model::Operation operation, model::Sandbox sandbox, model::Transition transition)
      : commons_(commons),
        operation_(std::move(operation)),
        order_(operation_.order.value_or(model::Order())),
        sandbox_(std::move(sandbox)),
        transition_(transition) {}

  // Returns the operation as it was recorded.
  Task<model::Operation> perform();

 private:
  Task<> change_state();
  Task<> suspend();
  Task<> stop();
  Task<> checkpoint();
  Task<> roll_back();
  Task<> fork();
  Task<> change_schedule();

  // The record as it is now. Throws if the sandbox is being deleted.
  Task<Roster::Locked> reread();
  void enter(model::Sandbox& sandbox, model::SandboxState state) const;
  Task<> commit(model::Sandbox& sandbox, store::Changes changes = {});
  Task<> commit_pause_or_resume();
  Task<> save_and_commit(model::Sandbox& left);
  Task<> commit_dormant(model::SandboxState state, std::optional<model::SavedState> saved, bool keeps_machine,
                        store::Changes changes = {});
  // Records `target`'s new VM, and lets it run in place of any that the sandbox had.
  Task<> run_as(model::Sandbox target, bool with_memory, store::Changes changes);
  Task<> commit_running(const model::Sandbox& target, store::Changes changes, Roster::Locked& locked);
  Task<> commit_children(const std::vector<model::PreparedChild>& prepared,
                         std::vector<model::Sandbox>& children);
  Task<> discard(const std::vector<model::PreparedChild>& prepared);
  Task<> retire(model::Sandbox sandbox, model::SandboxState state);
  Task<> put_back();
  // Waits until the tenant may start so many more VMs. Throws if the sandbox is deleted meanwhile.
  Task<> take_start_turn(std::uint64_t count);
  Task<> wait_for_start_turn(std::uint64_t count);
  Task<> fail_when_deleted() const;

  Commons& commons_;
  model::Operation operation_;
  model::Order order_;
  model::Sandbox sandbox_;  // As it was when this began.
  model::Transition transition_;
  Throttle::Ticket start_turn_;
  std::vector<Quotas::Claim> claims_;  // Of a fork, one for each child.
};

}  // namespace paddock::control
