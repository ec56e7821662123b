#pragma once

#include <deque>

#include "control/ledger.h"
#include "control/operations.h"
#include "control/sandbox_filter.h"
#include "control/secret_loans.h"

namespace paddock::control {

// What a client wants of a guest. A follow-up is an access that is no reason to wake it.
enum class Use : std::uint8_t { access, command, follow_up };

// What is known of a sandbox without asking the store, and what is never stored.
struct Presence {
  std::string tenant;
  std::string id;

  // As last recorded.
  model::SandboxState state = model::SandboxState::creating;
  Time in_state_since;
  Time created_at;
  MetadataDigest metadata;
  std::uint32_t cpus = 1;
  model::IdlePolicy idle;
  model::IngressPolicy ingress;
  std::vector<std::string> token_holders;
  std::optional<model::SnapshotSchedule> schedule;

  model::Activity activity;  // Stored with the record's next change.
  std::size_t streams = 0;   // Clients that are attached to its commands, or moving files.
  // Its actions, in order. The first is being carried out.
  std::deque<std::shared_ptr<Operations::Running>> queue;
  std::optional<model::SandboxState> transition;
  SecretLoans::Receipts receipts;
  bool has_timer = false;
  sys::Event changed;

  void touch(Use use) {
    activity.access = sys::now();
    if (use == Use::command) activity.command = activity.access;
  }
  model::SandboxState shown_state() const {
    return state == model::SandboxState::deleting ? state : transition.value_or(state);
  }
};

// Every sandbox, and the one way to change its record.
class Roster {
 public:
  // A record that nobody else changes while `guard` is held.
  struct Locked {
    sys::KeyedMutex::Guard guard;
    model::Sandbox sandbox;
  };

  explicit Roster(store::Store& store) : store_(store) {}

  // These throw if the tenant has no such sandbox.
  std::shared_ptr<Presence> find(const std::string& tenant, const std::string& sandbox_id) const;
  Task<model::Sandbox> read(const std::string& tenant, const std::string& sandbox_id);
  Task<Locked> lock(const std::string& tenant, const std::string& sandbox_id, Deadline deadline);
  // For one that may not be recorded yet, or any more.
  Task<sys::KeyedMutex::Guard> lock_id(const std::string& sandbox_id, Deadline deadline) {
    return locks_.lock(sandbox_id, deadline);
  }
  // For a request that names a sandbox and no tenant. Null if there is none.
  std::shared_ptr<Presence> find_anywhere(const std::string& sandbox_id) const;
  // For a walk over all of them, the newest first, during which they may change. Null at its end.
  std::shared_ptr<Presence> next_older(const Presence* presence) const;
  std::size_t count_running(const std::string& tenant) const;
  bool runs(const std::string& tenant, const std::string& sandbox_id) const;
  // With the state that it is passing through.
  model::Sandbox as_shown(model::Sandbox sandbox) const;

  // Commits `changes` together with the record, synced.
  Task<> commit(model::Sandbox& sandbox, store::Changes changes);
  // After a commit that put the record.
  Presence& note(const model::Sandbox& sandbox);
  void forget(const std::string& sandbox_id);
  bool is_empty() const { return present_.empty(); }

  // The ids of up to `limit` sandboxes, in the filter's order. Their records have the last word on their
  // metadata.
  std::vector<std::string> select(const std::string& tenant, const SandboxFilter& filter,
                                  const store::Position& after, std::size_t limit) const;

  // It follows the records that are noted here.
  Ledger& ledger_of(const std::string& tenant) { return *holdings_[tenant].ledger; }
  void forget_tenant(const std::string& tenant) { holdings_.erase(tenant); }

  std::function<void(const std::shared_ptr<Presence>&)> on_note;

 private:
  struct Holdings {
    std::map<std::pair<Time, std::string>, const Presence*, std::greater<>> by_age;
    std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
    std::size_t running = 0;
  };

  store::Store& store_;
  std::map<std::string, Holdings> holdings_;  // By tenant.
  std::map<std::string, std::shared_ptr<Presence>> present_;
  sys::KeyedMutex locks_;
};

// How long a request waits for another on the same record.
constexpr Duration kLockPatience = 30s;

}  // namespace paddock::control
