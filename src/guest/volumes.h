#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "guest/volume_fuse.h"
#include "model/volume.h"

namespace paddock::guest {

// The guest's mounts. It answers the calls of link/volume_calls.h.
class Volumes {
 public:
  explicit Volumes(Poller& poller) : poller_(poller) {}

  // A call whose method begins with "volume/".
  void accept(const std::shared_ptr<link::Channel>& channel, const std::string& request);
  // Answers once the kernel has written out its caches, to disks and to volumes.
  void settle(const std::shared_ptr<link::Channel>& caller);

 private:
  struct Mounted {
    model::VolumeMount mount;
    std::unique_ptr<VolumeFuse> fuse;
  };
  struct Order {
    std::shared_ptr<link::Channel> caller;
    std::vector<model::VolumeMount> mounts;
  };
  struct Change;

  void begin_change();
  void finish_change(Change& change);
  void reply_when_written(const std::shared_ptr<link::Channel>& caller);
  // For what may wait for a mount, which only the poller can serve. `then` runs on the poller.
  void run_aside(std::function<void()> job, std::function<void()> then);

  Poller& poller_;
  std::map<std::string, Mounted> mounted_;  // By volume.
  std::deque<Order> orders_;                // The first is being carried out.
  std::map<int, Watch> jobs_;
  std::vector<std::shared_ptr<link::Channel>> settling_;
  std::optional<Timer> next_look_;
};

}  // namespace paddock::guest
