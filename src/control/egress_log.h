#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/node.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// The audit log of egress. It outlives its sandboxes.
class EgressLog {
 public:
  EgressLog(Loop& loop, store::Store& store, model::Node& node, Duration retention)
      : store_(store), node_(node), retention_(retention), tasks_(loop) {}

  Task<> start();
  Task<> stop();

  // Oldest first, with everything that happened before the call. Waits until the deadline if there is none.
  Task<std::vector<model::EgressEntry>> read(const store::EgressQuery& query, Deadline deadline);

 private:
  Task<> follow();
  Task<> store_arrivals();
  Task<> purge_periodically();

  store::Store& store_;
  model::Node& node_;
  Duration retention_;
  std::int64_t last_seq_ = 0;
  std::map<std::pair<std::string, std::string>, std::size_t>
      untrimmed_;  // Entries added, by tenant and sandbox.
  store::Changes unstored_;
  bool is_behind_ = false;
  sys::KeyedMutex writer_;
  sys::Event grew_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
