#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "model/sandbox.h"

namespace paddock::control {

struct Consumption {
  std::uint64_t sandboxes = 0;
  std::uint64_t memory_mib = 0;
  std::uint64_t disk_bytes = 0;
  std::uint64_t saved_bytes = 0;  // Of snapshots, and of what sandboxes have stored or began from.
  std::uint64_t volume_bytes = 0;
  std::uint64_t template_bytes = 0;

  std::uint64_t storage_bytes() const { return disk_bytes + saved_bytes + volume_bytes + template_bytes; }
  Consumption& operator+=(const Consumption& other);
  Consumption& operator-=(const Consumption& other);
  bool operator==(const Consumption&) const = default;
};

// The memory of the VM that `sandbox` would get, if it were started now.
std::uint64_t memory_to_start(const model::Sandbox& sandbox, bool with_memory);

// What one tenant has, and is about to have. Nothing here waits, so nothing comes between a look at the total
// and a claim.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  // Counts towards the total until it is destroyed or reset.
  using Claim = std::shared_ptr<void>;

  const Consumption& total() const { return total_; }
  Claim claim(const Consumption& amount);
  // The sandbox counts with at least so much memory, whatever becomes of the VM that it has.
  Claim claim_memory(const std::string& sandbox_id, std::uint64_t memory_mib);

  void put_sandbox(const model::Sandbox& sandbox);
  void remove_sandbox(const std::string& id);
  std::uint64_t memory_of(const std::string& sandbox_id) const;
  std::uint64_t disk_of(const std::string& sandbox_id) const;
  // Until it is measured.
  void expect_disk(const std::string& sandbox_id, std::uint64_t bytes);
  void set_disks(const std::map<std::string, std::uint64_t>& bytes_by_machine);

  // A state counts once, however many records name it.
  bool has(const model::SavedState& state) const { return states_.contains(state.manifest); }
  void put_snapshot(const model::Snapshot& snapshot);
  void remove_snapshot(const std::string& id);
  std::set<std::string> snapshot_ids() const;

  std::uint64_t volume_bytes() const { return volume_bytes_; }
  void set_volume_bytes(std::uint64_t bytes);
  void set_template_bytes(std::uint64_t bytes);

 private:
  struct Share {
    std::uint64_t vm_mib = 0;
    std::uint64_t claimed_mib = 0;
    std::string machine_id;
    std::uint64_t disk_bytes = 0;
    std::optional<std::string> manifest;

    Consumption consumption() const;
  };

  struct State {
    std::uint64_t bytes = 0;
    std::size_t records = 0;
  };

  template <class Change>
  void amend(const std::string& sandbox_id, const Change& change);
  void hold_state(const model::SavedState& state);
  void release_state(const std::string& manifest);

  Consumption total_;
  std::map<std::string, Share> sandboxes_;
  std::map<std::string, std::string> snapshots_;  // Their manifests.
  std::map<std::string, State> states_;           // By manifest.
  std::uint64_t volume_bytes_ = 0;
  std::uint64_t template_bytes_ = 0;
};

}  // namespace paddock::control
