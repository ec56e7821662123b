#pragma once

#include "egress/gateways.h"
#include "node/mould.h"
#include "volume/servers.h"

namespace paddock::node {

// A sandbox that has a VM on this node, from its start until it fails or is ended.
class Resident {
 public:
  struct Services {
    Storage& storage;
    egress::Gateways& gateways;
    volume::Servers& volumes;
    std::function<void(model::SandboxFailure)> on_failure;
  };

  Resident(Services& services, model::Sandbox record, std::unique_ptr<Vm> vm, sys::Semaphore::Permit memory);

  model::Sandbox& record() { return record_; }
  Vm& vm() { return *vm_; }

  std::function<std::string()> progress;  // What its start is waiting for, if that is known.

  // Runs `start`, and then watches the VM.
  void live(Task<> start) { life_.spawn(live_from(std::move(start))); }
  // The last step of every start: the guest runs, as itself, and then gets its network.
  Task<> awaken(bool connections_are_lost);
  // The start after the server's restart.
  Task<> adopt();
  Task<model::StartReport> wait_until_started(Deadline deadline);

  void update(const model::Sandbox& record);
  Task<std::shared_ptr<model::Guest>> guest(Deadline deadline);
  Task<std::string> console();
  Task<model::GuestActivity> activity(bool with_commands);

  Task<> pause();
  Task<> resume();
  // Has the guest write out its caches, if it does so in time.
  Task<> flush(bool even_if_paused);
  Task<model::Stored> save(model::Sandbox sandbox, model::SaveRequest request);
  Task<std::shared_ptr<const Mould>> make_mould(model::Sandbox sandbox, Casting casting);

  // Ends the VM. Its disk stays if `keeps_disk`.
  Task<> end(model::SandboxState state, bool keeps_disk);
  // At the server's end.
  Task<> leave(bool vm_runs_on);

 private:
  Task<> live_from(Task<> start);
  Task<> pin_soon();
  Task<> connect_network();
  Task<> mount_volumes(Deadline deadline);
  Task<> serve_until_failure(model::VolumeMount mount);
  Task<> await_failure();
  Task<> identify(bool connections_are_lost = false);
  Task<> tell_changes();
  Task<> thaw();
  Task<> thaw_if_paused();
  // Keeps a failure from taking the machine away. Throws if it has.
  Task<sys::Semaphore::Permit> use_machine();
  Task<> save_into(const model::Sandbox& sandbox, model::SaveRequest request, const Thaw& thaw,
                   model::Stored& stored);
  Task<> mould_into(const model::Sandbox& sandbox, Casting casting, const Thaw& thaw,
                    std::shared_ptr<const Mould>& mould);

  Services& services_;
  model::Sandbox record_;
  std::unique_ptr<Vm> vm_;
  sys::Semaphore::Permit memory_;
  std::shared_ptr<blob::Holds::Hold> pins_;
  std::optional<model::Problem> problem_;
  bool starting_ = true;
  bool is_cut_off_ = false;  // From its gateway, by a stop that may yet fail.
  std::optional<model::SandboxState> ended_as_;
  // How often what the guest is told has changed, and how often it had when the guest was last told.
  std::uint64_t changes_ = 0;
  std::uint64_t changes_told_ = 0;
  bool is_telling_ = false;
  bool serves_mounts_ = false;
  Deadline identity_sent_;
  Deadline identity_answered_;
  sys::Semaphore machine_turn_{1};
  sys::Event changed_;
  sys::TaskGroup life_;
};

}  // namespace paddock::node
