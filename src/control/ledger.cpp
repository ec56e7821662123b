#include "control/ledger.h"

namespace paddock::control {
namespace {

constexpr std::array kAmounts{&Consumption::sandboxes,    &Consumption::memory_mib,
                              &Consumption::disk_bytes,   &Consumption::saved_bytes,
                              &Consumption::volume_bytes, &Consumption::template_bytes};

}  // namespace

Consumption& Consumption::operator+=(const Consumption& other) {
  for (const auto amount : kAmounts) this->*amount += other.*amount;
  return *this;
}

Consumption& Consumption::operator-=(const Consumption& other) {
  for (const auto amount : kAmounts) this->*amount -= other.*amount;
  return *this;
}

std::uint64_t memory_to_start(const model::Sandbox& sandbox, bool with_memory) {
  const bool is_restored = with_memory && sandbox.saved && sandbox.saved->has_memory;
  return is_restored ? sandbox.saved->origin.size.memory_mib : sandbox.size.memory_mib;
}

Consumption Ledger::Share::consumption() const {
  return {.sandboxes = 1, .memory_mib = std::max(vm_mib, claimed_mib), .disk_bytes = disk_bytes};
}

template <class Change>
void Ledger::amend(const std::string& sandbox_id, const Change& change) {
  const auto found = sandboxes_.find(sandbox_id);
  if (found == sandboxes_.end()) return;
  total_ -= found->second.consumption();
  change(found->second);
  total_ += found->second.consumption();
}

Ledger::Claim Ledger::claim(const Consumption& amount) {
  total_ += amount;
  return {this, [self = shared_from_this(), amount](void*) { self->total_ -= amount; }};
}

Ledger::Claim Ledger::claim_memory(const std::string& sandbox_id, std::uint64_t memory_mib) {
  amend(sandbox_id, [memory_mib](Share& share) { share.claimed_mib = memory_mib; });
  return {this, [self = shared_from_this(), sandbox_id](void*) {
            self->amend(sandbox_id, [](Share& share) { share.claimed_mib = 0; });
          }};
}

void Ledger::put_sandbox(const model::Sandbox& sandbox) {
  using model::SandboxState;
  if (sandboxes_.try_emplace(sandbox.id).second) ++total_.sandboxes;
  amend(sandbox.id, [&](Share& share) {
    if (sandbox.state == SandboxState::creating) {
      share.vm_mib = memory_to_start(sandbox, sandbox.request.with_memory);
    } else if (sandbox.state != SandboxState::deleting) {  // That one keeps what it had, until it has gone.
      share.vm_mib = model::has_vm(sandbox.state) ? sandbox.placement.origin.size.memory_mib : 0;
    }
    share.machine_id = sandbox.placement.machine_id;
    if (share.machine_id.empty()) share.disk_bytes = 0;
    if (sandbox.saved) hold_state(*sandbox.saved);
    if (share.manifest) release_state(*share.manifest);
    share.manifest = sandbox.saved ? std::optional(sandbox.saved->manifest) : std::nullopt;
  });
}

void Ledger::remove_sandbox(const std::string& id) {
  const auto entry = sandboxes_.extract(id);
  if (!entry) return;
  total_ -= entry.mapped().consumption();
  if (entry.mapped().manifest) release_state(*entry.mapped().manifest);
}

std::uint64_t Ledger::memory_of(const std::string& sandbox_id) const {
  const auto found = sandboxes_.find(sandbox_id);
  return found == sandboxes_.end() ? 0 : found->second.consumption().memory_mib;
}

std::uint64_t Ledger::disk_of(const std::string& sandbox_id) const {
  const auto found = sandboxes_.find(sandbox_id);
  return found == sandboxes_.end() ? 0 : found->second.disk_bytes;
}

void Ledger::expect_disk(const std::string& sandbox_id, std::uint64_t bytes) {
  amend(sandbox_id, [bytes](Share& share) { share.disk_bytes = bytes; });
}

void Ledger::set_disks(const std::map<std::string, std::uint64_t>& bytes_by_machine) {
  for (const auto& [id, share] : sandboxes_) {
    const auto measured = bytes_by_machine.find(share.machine_id);
    if (measured != bytes_by_machine.end()) expect_disk(id, measured->second);
  }
}

void Ledger::put_snapshot(const model::Snapshot& snapshot) {
  if (snapshots_.emplace(snapshot.id, snapshot.state.manifest).second) hold_state(snapshot.state);
}

void Ledger::remove_snapshot(const std::string& id) {
  if (const auto entry = snapshots_.extract(id)) release_state(entry.mapped());
}

std::set<std::string> Ledger::snapshot_ids() const {
  std::set<std::string> ids;
  for (const auto& [id, manifest] : snapshots_) ids.insert(ids.end(), id);
  return ids;
}

void Ledger::set_template_bytes(std::uint64_t bytes) {
  total_.template_bytes += bytes - std::exchange(template_bytes_, bytes);
}

void Ledger::set_volume_bytes(std::uint64_t bytes) {
  total_.volume_bytes += bytes - std::exchange(volume_bytes_, bytes);
}

void Ledger::hold_state(const model::SavedState& state) {
  State& held = states_.try_emplace(state.manifest, State{.bytes = state.size_bytes}).first->second;
  if (held.records++ == 0) total_.saved_bytes += held.bytes;
}

void Ledger::release_state(const std::string& manifest) {
  const auto held = states_.find(manifest);
  if (--held->second.records > 0) return;
  total_.saved_bytes -= held->second.bytes;
  states_.erase(held);
}

}  // namespace paddock::control
