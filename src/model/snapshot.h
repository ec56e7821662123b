#pragma once

#include "model/process.h"
#include "model/size.h"

namespace paddock::model {

// What a guest has learnt of its host. Its memory runs again only where all of this is the same.
struct Fit {
  std::string engine;
  std::string vmm;  // Its release, less the patch level, and the version of our devices and link.
  std::string cpu;

  bool operator==(const Fit&) const = default;
};
BOOST_DESCRIBE_STRUCT(Fit, (), (engine, vmm, cpu))

// What a VM began with, and so what its disk and memory lie on. `image` and `boot` name pins.
struct Origin {
  Size size;
  Fit fit;
  std::optional<std::string> template_digest;  // Unknown while the template is being made.
  std::optional<std::string> image;            // The template, with its kernel.
  std::optional<std::string> boot;             // The memory of the booted template. Unset: zeros.
};
BOOST_DESCRIBE_STRUCT(Origin, (), (size, fit, template_digest, image, boot))

// A sandbox at one moment, in the blob store.
struct SavedState {
  std::string manifest;
  std::string moment;  // Names the instant at which the disk was as here, to an engine that tracks writes.
  bool has_memory = false;
  Origin origin;
  std::uint64_t size_bytes = 0;   // Of all its chunks, which others may share.
  std::uint64_t added_bytes = 0;  // Of those that were new.
};
BOOST_DESCRIBE_STRUCT(SavedState, (), (manifest, moment, has_memory, origin, size_bytes, added_bytes))

// A rolling snapshot goes when newer ones replace it, or with its sandbox. The others stay.
enum class Retention : std::uint8_t { manual, rolling, imported };
BOOST_DESCRIBE_ENUM(Retention, manual, rolling, imported)

struct Snapshot {
  std::string id;
  std::string tenant;
  std::optional<std::string> sandbox_id;
  std::optional<std::string> label;
  Retention retention = Retention::manual;
  SavedState state;
  // The sandbox's, for those that are made from it.
  std::string template_ref;
  Resources resources;
  Environment env;
  Time created_at;
};
BOOST_DESCRIBE_STRUCT(Snapshot, (),
                      (id, tenant, sandbox_id, label, retention, state, template_ref, resources, env,
                       created_at))

struct SnapshotSchedule {
  std::int64_t interval_ms = 10 * 60 * 1000L;
  std::int64_t keep = 6;
  bool with_memory = false;
};
BOOST_DESCRIBE_STRUCT(SnapshotSchedule, (), (interval_ms, keep, with_memory))

}  // namespace paddock::model
