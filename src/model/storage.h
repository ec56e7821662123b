#pragma once

#include "sys/json.h"

// What takes up a node's disk, and what can go.
namespace paddock::model {

// What one record keeps from being collected.
struct Needs {
  std::string tenant;
  std::optional<std::string> manifest;
  std::vector<std::string> pins;
  std::optional<std::string>
      spare_pin;  // It can be made again, so it is kept only while it is in use lately.
};
BOOST_DESCRIBE_STRUCT(Needs, (), (tenant, manifest, pins, spare_pin))

struct Tally {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;

  void add(std::uint64_t size) {
    ++count;
    bytes += size;
  }
};

enum class StorageKind : std::uint8_t {
  disks,
  kept_disks,
  snapshots,
  pinned_templates,
  cache,
  volumes,
  uploads,
  database
};
BOOST_DESCRIBE_ENUM(StorageKind, disks, kept_disks, snapshots, pinned_templates, cache, volumes, uploads,
                    database)

struct Reclaimable {
  StorageKind kind = StorageKind::snapshots;
  std::string name;
  std::uint64_t bytes = 0;
};
BOOST_DESCRIBE_STRUCT(Reclaimable, (), (kind, name, bytes))

// How much a look at the storage removes.
enum class Removal : std::uint8_t {
  nothing,
  garbage,     // What nothing can use any more. The rest is not even measured.
  everything,  // Also what only saves time.
};

struct StorageSurvey {
  std::map<StorageKind, Tally> use;  // With what can go.
  std::vector<Reclaimable> reclaimable;
  std::map<std::string, std::uint64_t> machine_bytes;  // By the machine's id.
  std::uint64_t free_bytes = 0;
  bool disks_share_blocks = false;
};

}  // namespace paddock::model
