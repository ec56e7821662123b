#pragma once

#include <deque>

#include "node/kept_disks.h"
#include "node/resident.h"
#include "node/workshop.h"

namespace paddock::node {

// The sandboxes on this machine.
class LocalNode final : public model::Node {
 public:
  LocalNode(Loop& loop, engine::Engine& engine, sys::Workers& workers, Settings settings);

  // Sandboxes go on running, unless they are to die with the server.
  Task<> stop();

  // local_node.cpp
  std::string id() const override { return "local"; }
  Task<model::NodeStatus> status() override;
  Task<> recover(std::vector<model::Sandbox> sandboxes) override;
  Task<model::Placement> launch(model::Sandbox sandbox, model::TemplateSource source) override;
  model::Workshop& workshop() override { return workshop_; }
  Task<model::StartReport> wait_until_started(std::string sandbox_id, Deadline deadline) override;
  Task<std::string> progress(std::string sandbox_id) override;
  Task<> retire(model::Sandbox sandbox, model::SandboxState state) override;
  Task<std::shared_ptr<model::Guest>> guest(std::string sandbox_id) override;
  Task<std::string> console(std::string sandbox_id) override;
  Task<model::GuestActivity> activity(std::string sandbox_id, bool with_commands) override;
  Task<model::SandboxFailure> next_failure() override;
  Task<> pause(std::string sandbox_id) override;
  Task<> resume(std::string sandbox_id) override;
  Task<> flush(std::string sandbox_id) override;

  Task<> update(model::Sandbox sandbox) override;
  Task<> set_secret(std::string tenant, std::string name, std::optional<model::SecretValue> secret) override;
  Task<> settle_egress(std::optional<std::string> tenant) override;
  Task<> wait_for_egress_log() override { return gateways_.wait_for_log(); }
  Task<model::EgressEntries> take_egress_log() override { co_return gateways_.take_log(); }

  // local_node_saved.cpp
  Task<model::Stored> save(model::Sandbox sandbox, model::SaveRequest request) override;
  Task<model::Placement> prepare(model::Sandbox sandbox, bool with_memory) override;
  Task<std::vector<model::PreparedChild>> prepare_fork(model::Sandbox parent, std::size_t count) override;
  Task<> activate(model::Sandbox sandbox) override;
  Task<> discard(std::string machine_id) override;
  Task<> check(model::Snapshot snapshot) override;
  Task<std::shared_ptr<model::Download>> export_snapshot(model::Snapshot snapshot,
                                                         bool with_template) override;
  Task<std::shared_ptr<model::Upload>> import_snapshot(std::string tenant, model::Size largest) override;
  Task<model::StorageSurvey> survey(const NeedsReader& read_needs, model::Removal removal) override;

  // local_node_volumes.cpp
  Task<> create_volume(model::Volume volume) override;
  Task<> remove_volume(std::string volume_id) override;
  Task<std::vector<std::uint64_t>> measure_volumes(std::vector<std::string> volume_ids) override;
  Task<std::shared_ptr<model::VolumeFiles>> visit_volume(std::string volume_id, bool read_only) override;

 private:
  // A VM that no record names yet.
  struct Prepared {
    std::unique_ptr<Vm> vm;
    sys::Semaphore::Permit memory;
    bool has_only_disk = false;  // Of its sandbox, so that must stay.
  };

  Resident& settle_in(model::Sandbox sandbox, std::unique_ptr<Vm> vm, sys::Semaphore::Permit memory);
  Task<sys::Semaphore::Permit> admit(model::Size size, bool may_wait = true);
  Task<sys::Semaphore::Permit> take_restore_turn();
  Task<> start_from_template(Resident& resident, model::Shape shape);
  Task<> clear_machine(std::string machine_id, bool keeps_disk);
  std::shared_ptr<Resident> find(const std::string& sandbox_id) const;

  void require_fit(const model::Origin& origin) const;
  // What a VM cast from `mould` lies on.
  model::Placement placement_of(const Vm& vm, const Mould& mould) const;
  Task<> start_from_saved(Resident& resident);
  Task<> start_in_turn(Resident& resident);
  Task<model::Stored> save_once(const model::Sandbox& sandbox, model::SaveRequest request);
  Prepared& begin_preparing(std::string machine_id, sys::Semaphore::Permit memory);
  Task<> boot_again(const model::Sandbox& sandbox, Vm& vm, model::Placement& placement);
  Task<> restore_saved(const model::Sandbox& sandbox, bool with_memory, Vm& vm, model::Placement& placement);
  Task<> cast_child(const Mould& mould, Vm& vm, bool takes_disk, model::PreparedChild& child);
  Task<> cast_children(const model::Sandbox& parent, std::vector<Vm*> vms,
                       std::vector<model::PreparedChild>& children);
  Task<> discard_all(std::vector<std::string> machine_ids);
  // Its programs have ended for good.
  Task<> leave_volumes(const model::Sandbox& sandbox);

  Host host_;
  Storage storage_;
  model::Fit fit_;
  sys::Semaphore memory_mib_;  // What may be promised to sandboxes.
  sys::Semaphore restores_;    // A burst takes turns on the CPUs, so that each restore meets its deadline.
  egress::Gateways gateways_;
  volume::Servers volumes_;
  Templates templates_;
  WarmPool pool_;
  LocalWorkshop workshop_;
  KeptDisks kept_disks_;
  Shared<Mould> moulds_;  // Of the snapshots that sandboxes are being created from.
  Resident::Services services_;
  std::map<std::string, std::shared_ptr<Resident>> residents_;
  std::map<std::string, Prepared> prepared_;  // By machine.
  sys::KeyedMutex machine_locks_;
  std::deque<model::SandboxFailure> failures_;
  sys::Event failure_added_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
