#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "guest/accounts.h"
#include "guest/process.h"
#include "model/defaults.h"

namespace paddock::guest {

// The commands that run or lately ran. As PID 1 it also reaps every orphan.
class ProcessTable {
 public:
  explicit ProcessTable(Poller& poller);

  // Sets what commands inherit, and forgets the finished ones.
  void begin_sandbox(const std::optional<model::Defaults>& defaults);
  const model::Defaults& defaults() const { return defaults_; }
  void set_environment(model::Environment env) { env_ = std::move(env); }

  void set_limits(std::optional<std::uint32_t> cpus, std::uint32_t withheld_mib) {
    cgroups_.set_limits(cpus, withheld_mib);
  }
  // Unset: the sandbox's user.
  Account account(const std::optional<std::string>& user);
  // Since a command last ran.
  std::optional<Duration> idle_time() const;

  // Starts the command if the request has one and the id is new.
  Process& find_or_start(const model::AttachRequest& request);
  Process& find(const std::string& id);
  // The same, but a pid or a tag names no process that has ended.
  Process& find_to_act_on(const std::string& id);
  model::ProcessPage list(const model::ProcessQuery& query) const;

 private:
  void reap();
  void make_room();
  void remember_start(std::size_t id_hash);
  void enforce_output_budget();
  model::Environment environment_for(const model::Command& command, const Account& account) const;

  std::size_t output_budget_;
  Cgroups cgroups_;
  Sink sink_;
  Process::Services services_;
  Watch child_signals_;
  Accounts accounts_;
  model::Defaults defaults_;
  model::Environment env_;
  std::map<std::string, std::shared_ptr<Process>> processes_;
  // Outlasts the records, for a host that never learnt of a start and asks again.
  std::set<std::size_t> started_;
  std::deque<std::size_t> start_order_;
};

}  // namespace paddock::guest
