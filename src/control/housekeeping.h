#pragma once

#include "control/operations.h"
#include "control/settings.h"

namespace paddock::control {

struct SandboxUsage {
  std::string sandbox_id;
  model::SandboxState state = model::SandboxState::running;
  std::uint64_t disk_bytes = 0;
  std::uint64_t saved_bytes = 0;
};
BOOST_DESCRIBE_STRUCT(SandboxUsage, (), (sandbox_id, state, disk_bytes, saved_bytes))

struct Usage {
  model::StorageSurvey survey;
  std::vector<SandboxUsage> largest;  // Of the tenant's.
};

// Removes what has expired, and what no record needs.
class Housekeeping {
 public:
  Housekeeping(Loop& loop, const Settings& settings, store::Store& store, model::Node& node,
               Operations& operations)
      : settings_(settings), store_(store), node_(node), operations_(operations), tasks_(loop) {}

  void start();
  Task<> stop() { return tasks_.stop(); }

  // A record has let go of something, or something was stored for nothing.
  void collect_soon();

  Task<Usage> usage(const std::string& tenant);
  // What each VM's folder takes, by the machine's id.
  Task<std::map<std::string, std::uint64_t>> measure_machines();
  // What went, or would go.
  Task<std::vector<model::Reclaimable>> prune(bool dry_run);

 private:
  Task<model::StorageSurvey> survey(model::Removal removal);
  Task<> collect_on_demand();
  Task<> expire_periodically();

  const Settings& settings_;
  store::Store& store_;
  model::Node& node_;
  Operations& operations_;
  sys::KeyedMutex surveys_;
  bool collection_wanted_ = true;  // A crash may have left garbage.
  sys::Event wanted_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
