#pragma once

#include "control/commons.h"

namespace paddock::control {

struct Sample {
  Time at;
  double cpu_percent = 0;  // Of all its CPUs, since the sample before.
  std::uint64_t memory_max = 0;
  std::uint64_t memory_used = 0;
  std::uint64_t memory_cache = 0;
  std::uint64_t disk_max = 0;
  std::uint64_t disk_used = 0;
};

// What sandboxes have used over time, by their own word. It follows those with a lease from their start, and
// the others once they are asked about. It keeps this in memory, thinner as it gets older.
class Metrics {
 public:
  explicit Metrics(Commons& commons) : commons_(commons), tasks_(commons.loop) {}

  void start() { tasks_.spawn(sample_periodically()); }
  Task<> stop() { return tasks_.stop(); }

  // Oldest first. It wakes nothing, and is no activity.
  Task<std::vector<Sample>> history(const std::string& tenant, const std::string& sandbox_id);

 private:
  struct Series {
    std::vector<Sample> samples;
    std::optional<std::pair<Time, std::uint64_t>> cpu_time;  // At the last reading.
    bool is_reading = false;
  };

  Task<> sample_periodically();
  Task<> read(std::shared_ptr<Presence> presence);

  Commons& commons_;
  std::map<std::string, std::shared_ptr<Series>> series_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
