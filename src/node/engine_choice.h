#pragma once

#include <memory>
#include <string>
#include <vector>

#include "image/cache.h"
#include "node/host.h"

namespace paddock::node {

constexpr const char* kAutomaticEngine = "auto";

struct EngineChoice {
  std::unique_ptr<engine::Engine> engine;
  std::vector<std::string> passed_over;  // Why each better engine cannot be used.
  bool is_new = false;                   // Whether the last choice with this cache was another.
};

// The engine that `wanted` names, or for "auto" the best on which a sandbox really runs. That trial's result
// is remembered until the VMM changes or the host restarts, except that a server repeats one that failed.
Task<EngineChoice> choose_engine(Loop& loop, sys::Workers& workers, std::string wanted, Settings settings,
                                 image::Progress progress);

// Why the trial of `engine` failed: empty if it passed, and unset if there has been none.
std::optional<std::string> remembered_trial(const engine::Engine& engine, const fs::path& cache_folder);

}  // namespace paddock::node
