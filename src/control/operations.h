#pragma once

#include "model/node.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// An operation as a client may see it.
struct OperationStatus {
  model::Operation operation;
  std::string progress;
  // How long the request waited for the guest alone.
  Duration guest_time{};
};

// Each of the last three adds the event for that step to `changes`. Put the operation there afterwards.
model::Operation new_operation(model::OperationKind kind, const std::string& tenant,
                               const std::string& sandbox_id, model::Cause cause = model::Cause::requested);
void mark_queued(model::Operation& operation, store::Changes& changes);
void mark_running(model::Operation& operation, store::Changes& changes);
void mark_ended(model::Operation& operation, model::OperationState state, store::Changes& changes);

// Changes to sandboxes. Each is recorded before it is acknowledged, carried out in the background, and taken
// up again after a restart.
class Operations {
 public:
  struct Running {
    model::Operation operation;
    Deadline tracked_at = Clock::now();
    Duration guest_time{};
    bool is_finished = false;
    sys::Event finished;

    Task<> wait_until_finished() {
      while (!is_finished) co_await finished.wait(kUntilCancelled);  // Each of its steps has a deadline.
    }
  };

  Operations(store::Store& store, model::Node& node) : store_(store), node_(node) {}

  // Runs `begin` unless the key has been used before, and returns what it returned the first time.
  Task<std::string> once(const model::IdempotencyKey& key, Task<std::string> begin);
  // The same for what returns an operation's id. It waits a moment for that to finish, which it mostly does.
  Task<OperationStatus> answer_once(const model::IdempotencyKey& key, Task<std::string> begin);
  Task<OperationStatus> get(const std::string& tenant, const std::string& operation_id);
  // The same, once it has finished or the deadline has passed.
  Task<OperationStatus> wait(const std::string& tenant, const std::string& operation_id, Deadline deadline);

  // A tracked operation is unfinished to clients, even if its success has been recorded in advance.
  std::shared_ptr<Running> track(const model::Operation& operation);
  void untrack(Running& running, model::Operation result);
  // Records its end, with `changes`, and untracks it.
  Task<> complete(Running& running, model::OperationState state, store::Changes changes = {});

  // The same, but it tries only once.
  Task<bool> try_complete(Running& running, model::OperationState state, store::Changes changes = {});

  // Oldest first. Waits until the deadline if there is none.
  Task<std::vector<model::Event>> events(store::EventQuery query, Deadline deadline);
  // After a commit that added events.
  void announce(const std::string& sandbox_id);

  Task<bool> commit_if_possible(store::Changes changes,
                                store::Durability durability = store::Durability::disk);
  // For what has already happened, and must be recorded however long the disk stays full.
  Task<> commit_persistently(store::Changes changes);

 private:
  struct Listeners {
    std::size_t count = 0;
    std::uint64_t announcements = 0;
    sys::Event announced;
  };

  store::Store& store_;
  model::Node& node_;
  sys::KeyedMutex key_locks_;  // Requests with one idempotency key take turns.
  std::map<std::string, std::shared_ptr<Running>> running_;
  std::map<std::string, Listeners> listeners_;  // By sandbox.
};

constexpr Duration kRetryInterval = 1s;

}  // namespace paddock::control
