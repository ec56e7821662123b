#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "model/file.h"

namespace paddock::guest {

// The results of recent changes to files. They are kept here, since only the guest knows what it has applied.
class Replays {
 public:
  // Runs `change`, unless that has succeeded for this key in the last minute. From any thread.
  model::FileResult run(const model::Once& once, bool keeps_result,
                        const std::function<model::FileResult()>& change);

 private:
  struct Entry {
    std::string fingerprint;
    std::optional<model::FileResult> result;
    bool is_running = false;
    Deadline used_at;
  };

  void forget_old();

  std::mutex mutex_;
  std::condition_variable settled_;
  std::map<std::string, Entry> entries_;
  std::deque<std::string> order_;
};

}  // namespace paddock::guest
