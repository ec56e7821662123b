#pragma once

#include "control/commons.h"

namespace paddock::control {

// Gives each sandbox's actions their turn, in the order in which they were asked for.
class Lifecycle {
 public:
  explicit Lifecycle(Commons& commons) : commons_(commons), tasks_(commons.loop) {}

  // An action that an earlier server left unfinished. They come in their order.
  Task<> take_up(model::Operation operation);
  Task<> stop() { return tasks_.stop(); }

  // Whether the sandbox's state allows it is judged when its turn comes.
  Task<OperationStatus> request(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                model::OperationKind kind, model::Order order);
  // For the server's own reasons.
  Task<std::shared_ptr<Operations::Running>> submit(const Presence& presence, model::OperationKind kind,
                                                    model::Cause cause, model::Order order = {});

  // Counts as activity. Throws unless the sandbox runs, will run, or can be woken by this use, as it then is.
  Task<> admit(const std::shared_ptr<Presence>& presence, Use use);
  // The same, and waits a while for it to run.
  Task<std::shared_ptr<model::Guest>> reach(const std::shared_ptr<Presence>& presence, Use use);

 private:
  using Running = Operations::Running;

  Task<std::string> begin_request(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                  model::OperationKind kind, model::Order order);
  Task<> check_order(const model::Sandbox& sandbox, model::Order& order);
  Task<std::shared_ptr<Running>> record(const model::Sandbox& sandbox, model::Operation operation,
                                        store::Changes changes);
  std::shared_ptr<Running> enqueue(const model::Operation& operation);
  Task<> end(std::shared_ptr<Running> running, model::OperationState state);
  Task<> work_off(std::shared_ptr<Presence> presence);
  // Empty if there is no longer any reason for it.
  Task<std::optional<model::Operation>> carry_out(Presence& presence, model::Operation& operation);

  Commons& commons_;
  sys::TaskGroup tasks_;
};

// Empty if the sandbox is in use, or has gone as far as its idle policy goes by now.
std::optional<model::IdleAction> due_action(const Presence& presence);
// Whatever it is doing.
bool lease_has_ended(const Presence& presence);
model::OperationKind operation_for(model::IdleAction action);

}  // namespace paddock::control
