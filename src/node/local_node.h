#pragma once

#include <deque>
#include <map>
#include <memory>

#include "egress/gateways.h"
#include "model/node.h"
#include "node/warm_pool.h"
#include "sys/keyed_mutex.h"
#include "sys/semaphore.h"

namespace paddock::node {

// The sandboxes on this machine.
class LocalNode final : public model::Node {
 public:
  LocalNode(Loop& loop, engine::Engine& engine, sys::Workers& workers, Settings settings);

  // Sandboxes go on running, unless they are to die with the server.
  Task<> stop();

  std::string id() const override { return "local"; }
  Task<model::NodeStatus> status() override;
  Task<> recover(std::vector<model::Sandbox> sandboxes) override;
  Task<model::Placement> launch(model::Sandbox sandbox) override;
  Task<model::StartReport> wait_until_started(std::string sandbox_id, Deadline deadline) override;
  Task<std::string> progress(std::string sandbox_id) override;
  Task<> destroy(model::Sandbox sandbox) override;
  Task<std::shared_ptr<model::Processes>> processes(std::string sandbox_id) override;
  Task<model::SandboxFailure> next_failure() override;

  Task<> set_network(std::string sandbox_id, model::NetworkPolicy policy) override;
  Task<> set_secret(std::string tenant, std::string name, std::optional<model::SecretValue> secret) override;
  Task<> settle_egress(std::optional<std::string> tenant) override;
  Task<> wait_for_egress_log() override { return gateways_.wait_for_log(); }
  Task<model::EgressEntries> take_egress_log() override { co_return gateways_.take_log(); }

 private:
  struct Resident;
  enum class Start : std::uint8_t { from_pool, from_snapshot, by_adoption };

  Resident& settle_in(model::Sandbox sandbox, std::unique_ptr<Vm> vm, sys::Semaphore::Permit memory,
                      Start start);
  Task<sys::Semaphore::Permit> admit(model::Size size);
  Task<> live(Resident& resident, Start start);
  Task<> start_from_pool(Resident& resident);
  Task<> start_from_snapshot(Resident& resident);
  Task<> start_by_adoption(Resident& resident);
  Task<> identify(Resident& resident);
  Task<> identify_when_running(Resident& resident);
  Task<> connect_network(Resident& resident);
  Task<> destroy_machine(std::string machine_id);
  std::shared_ptr<Resident> find(const std::string& sandbox_id) const;

  Host host_;
  sys::Semaphore memory_mib_;  // What may be promised to sandboxes.
  sys::Semaphore restores_;    // A burst takes turns on the CPUs, so that each restore meets its deadline.
  egress::Gateways gateways_;
  Templates templates_;
  WarmPool pool_;
  std::map<std::string, std::shared_ptr<Resident>> residents_;
  sys::KeyedMutex machine_locks_;
  std::deque<model::SandboxFailure> failures_;
  sys::Event failure_added_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
