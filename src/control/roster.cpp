#include "control/roster.h"

namespace paddock::control {
namespace {

Error no_such_sandbox(const std::string& sandbox_id) {
  return {ErrorKind::not_found, "there is no sandbox {}", sandbox_id};
}

}  // namespace

std::shared_ptr<Presence> Roster::find(const std::string& tenant, const std::string& sandbox_id) const {
  const auto found = present_.find(sandbox_id);
  if (found == present_.end() || found->second->tenant != tenant) throw no_such_sandbox(sandbox_id);
  return found->second;
}

Task<model::Sandbox> Roster::read(const std::string& tenant, const std::string& sandbox_id) {
  std::optional<model::Sandbox> sandbox = co_await store_.find_sandbox(tenant, sandbox_id);
  if (!sandbox) throw no_such_sandbox(sandbox_id);
  sandbox->activity = find(tenant, sandbox_id)->activity;
  co_return std::move(*sandbox);
}

Task<Roster::Locked> Roster::lock(const std::string& tenant, const std::string& sandbox_id,
                                  Deadline deadline) {
  find(tenant, sandbox_id);  // Another tenant must neither hold its lock nor learn that it is held.
  Locked locked;
  locked.guard = co_await lock_id(sandbox_id, deadline);
  locked.sandbox = co_await read(tenant, sandbox_id);
  co_return locked;
}

std::shared_ptr<Presence> Roster::find_anywhere(const std::string& sandbox_id) const {
  const auto found = present_.find(sandbox_id);
  return found == present_.end() ? nullptr : found->second;
}

std::shared_ptr<Presence> Roster::next_older(const Presence* presence) const {
  const auto place = presence == nullptr ? present_.end() : present_.lower_bound(presence->id);
  return place == present_.begin() ? nullptr : std::prev(place)->second;
}

std::size_t Roster::count_running(const std::string& tenant) const {
  const auto holdings = holdings_.find(tenant);
  return holdings == holdings_.end() ? 0 : holdings->second.running;
}

bool Roster::runs(const std::string& tenant, const std::string& sandbox_id) const {
  const auto found = present_.find(sandbox_id);
  return found != present_.end() && found->second->tenant == tenant &&
         found->second->shown_state() == model::SandboxState::running;
}

model::Sandbox Roster::as_shown(model::Sandbox sandbox) const {
  if (const auto found = present_.find(sandbox.id); found != present_.end()) {
    sandbox.activity = found->second->activity;
    if (sandbox.state != model::SandboxState::deleting)
      sandbox.state = found->second->transition.value_or(sandbox.state);
  }
  return sandbox;
}

Task<> Roster::commit(model::Sandbox& sandbox, store::Changes changes) {
  sandbox.updated_at = sys::now();
  changes.put(sandbox);
  co_await store_.commit(std::move(changes), store::Durability::disk);
  note(sandbox);
}

Presence& Roster::note(const model::Sandbox& sandbox) {
  std::shared_ptr<Presence>& presence = present_[sandbox.id];
  if (!presence) {
    presence = std::make_shared<Presence>();
    presence->tenant = sandbox.tenant;
    presence->id = sandbox.id;
    presence->created_at = sandbox.created_at;
    holdings_[sandbox.tenant].by_age.emplace(std::pair(sandbox.created_at, sandbox.id), presence.get());
  }
  ledger_of(sandbox.tenant).put_sandbox(sandbox);
  presence->metadata = digest_of(sandbox.request.metadata);
  model::Activity& activity = presence->activity;
  activity = {std::max(activity.access, sandbox.activity.access),
              std::max(activity.command, sandbox.activity.command),
              std::max(activity.guest, sandbox.activity.guest)};
  std::size_t& running = holdings_[sandbox.tenant].running;
  if (presence->state == model::SandboxState::running) --running;
  if (sandbox.state == model::SandboxState::running) ++running;
  if (std::exchange(presence->state, sandbox.state) != sandbox.state || presence->in_state_since == Time())
    presence->in_state_since = sandbox.stop ? sandbox.stop->at : sys::now();
  presence->cpus = sandbox.size.cpus;
  presence->idle = sandbox.request.idle;
  presence->ingress = sandbox.request.ingress;
  presence->token_holders = sandbox.request.token_holders;
  presence->schedule = sandbox.schedule;
  // One that is being deleted may still be using them.
  if (!model::has_vm(sandbox.state) && sandbox.state != model::SandboxState::deleting)
    presence->receipts.clear();
  presence->changed.notify();
  if (on_note) on_note(presence);
  return *presence;
}

void Roster::forget(const std::string& sandbox_id) {
  const auto entry = present_.extract(sandbox_id);
  if (!entry) return;
  Presence& presence = *entry.mapped();
  presence.receipts.clear();
  Holdings& holdings = holdings_.at(presence.tenant);
  holdings.by_age.erase({presence.created_at, sandbox_id});
  holdings.ledger->remove_sandbox(sandbox_id);
}

std::vector<std::string> Roster::select(const std::string& tenant, const SandboxFilter& filter,
                                        const store::Position& after, std::size_t limit) const {
  std::vector<std::string> ids;
  const auto holdings = holdings_.find(tenant);
  if (holdings == holdings_.end()) return ids;
  const auto& by_age = holdings->second.by_age;
  const MetadataDigest wanted = digest_of(filter);
  const auto gather = [&](auto next, const auto& end) {
    for (; next != end && ids.size() < limit; ++next) {
      const Presence& presence = *next->second;
      if (filter.allows(presence.shown_state()) && std::ranges::includes(presence.metadata, wanted) &&
          presence.created_at >= filter.created_after)
        ids.push_back(presence.id);
    }
  };
  const std::pair place(after.created_at, after.id);
  if (!filter.oldest_first) {
    gather(by_age.upper_bound(place), by_age.end());
  } else {
    gather(std::reverse_iterator(after.id.empty() ? by_age.end() : by_age.lower_bound(place)), by_age.rend());
  }
  return ids;
}

}  // namespace paddock::control
