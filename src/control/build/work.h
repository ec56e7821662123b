#pragma once

#include "control/build/log.h"
#include "control/commons.h"
#include "model/workshop.h"

namespace paddock::control {

// What the parts of one build share.
struct BuildWork {
  BuildWork(Commons& shared, model::Build first, model::BuildRequest asked);

  void begin_step(std::string step, std::string what);
  // The most that one image may take.
  std::uint64_t image_limit() const;
  // What is in it does not count against the quota again.
  void count_as_stored(const model::Stage& stage);

  // Empty if it is not in the cache, or the build is forced.
  Task<std::optional<model::Stage>> find_cached(std::string key);
  // Throws if the tenant has no room for it.
  Task<> add_to_cache(std::string key, model::Stage stage);

  Commons& commons;
  model::Build record;
  model::BuildRequest request;
  model::NetworkPolicy network;
  model::Size size;
  bool is_forced;
  std::string step_title;
  BuildLog log;
  std::shared_ptr<model::Workbench> bench;
  model::Report report;

  // Recorded only at the end, so that a build that is cancelled or crashes leaves nothing.
  std::map<std::string, model::Stage> cache_entries;
  // Of chunks, and of quota, until then.
  std::vector<std::shared_ptr<void>> holds;

 private:
  std::set<std::string> counted_parts_;
};

std::uint64_t largest_image_of(const Commons& commons, const std::string& tenant);

// A key in the cache, of everything that decides what is made.
std::string cache_key(std::string_view kind, std::string_view inputs);

}  // namespace paddock::control
