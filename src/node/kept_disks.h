#pragma once

#include <list>
#include <set>

#include "node/vm.h"

namespace paddock::node {

// The disks of sandboxes that were suspended a short while ago. The store has all that is in them, so they
// only spare a wake its reading. They go when they are old, when room is short, and with the server.
class KeptDisks {
 public:
  explicit KeptDisks(Host& host);
  Task<> stop();

  void add(std::string sandbox_id, std::string manifest, std::string machine_id);
  std::optional<fs::path> find(const std::string& sandbox_id, const std::string& manifest) const;
  std::set<std::string> machine_ids() const;

  Task<> drop(std::string sandbox_id);
  // Returns whether there were any.
  Task<bool> drop_all();

 private:
  struct Kept {
    std::string sandbox_id;
    std::string manifest;
    std::string machine_id;
    Deadline until;
  };

  Task<> drop_in_time();
  Task<> remove(std::list<Kept> disks);

  Host& host_;
  std::list<Kept> disks_;  // The oldest first.
  sys::Event added_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
