#include "node/engine_choice.h"

#include <fmt/format.h>

#include "engine/engines.h"
#include "image/built_in.h"
#include "node/templates.h"
#include "sys/crypto.h"

namespace paddock::node {
namespace {

constexpr const char* kTrialsFolder = "engines";
constexpr const char* kVerdictFile = "verdict";
constexpr std::size_t kTrialsKept = 8;

std::string trial_name(const engine::Engine& engine) {
  return sys::sha256_hex(engine.fingerprint() + sys::read_file("/proc/sys/kernel/random/boot_id"))
      .substr(0, 32);
}

// The snapshot that this makes is the one that the first sandbox needs anyway.
Task<> run_a_sandbox(Templates& templates, Vm& vm) {
  const model::Shape usual;
  co_await templates.restore(vm, usual);
  std::vector<std::string> argv{"true"};
  co_await vm.agent()->run(std::move(argv), after(2min));
}

Task<> hold_trial(Host& host, const image::Progress& progress, fs::path draft) {
  // Outside the trial: a download that fails says nothing about the engine.
  co_await image::get_built_in(host.loop, host.workers, host.settings.cache_folder, model::kBaseTemplate,
                               progress);
  progress("trying the engine " + host.engine.name());

  sys::make_private_directory(host.settings.machines_folder);
  Templates templates(host);
  Vm vm(host);
  std::string verdict;
  try {
    co_await sys::finally(sys::finally(run_a_sandbox(templates, vm), vm.destroy()), templates.stop());
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::no_capacity) throw;  // Nor does a full disk.
    verdict = fmt::format("a trial failed: {}", error.what());
  }
  sys::write_file(draft / kVerdictFile, verdict);
}

Task<std::string> trial_verdict(Host& host, const image::Progress& progress) {
  image::Cache trials(host.workers, host.settings.cache_folder / kTrialsFolder);
  const image::Cache::Maker hold = [&](fs::path draft) {
    return hold_trial(host, progress, std::move(draft));
  };
  // The cause may have been put right, and a server lives long with its choice.
  const bool is_server = !host.settings.sandboxes_die_with_server;
  if (is_server && !remembered_trial(host.engine, host.settings.cache_folder).value_or("").empty()) {
    fs::remove_all(host.settings.cache_folder / kTrialsFolder / trial_name(host.engine));
  }
  const fs::path folder = co_await trials.get(trial_name(host.engine), hold, progress);
  std::string verdict = sys::read_file(folder / kVerdictFile);
  co_await trials.prune(kTrialsKept);
  if (!verdict.empty()) verdict += fmt::format(" (to try again, remove {})", folder.native());
  co_return verdict;
}

bool record_choice(const fs::path& cache_folder, const std::string& name) {
  const fs::path file = cache_folder / "last-engine";
  if (sys::read_file_if_exists(file) == name) return false;
  sys::write_file(file, name);
  return true;
}

}  // namespace

Task<EngineChoice> choose_engine(Loop& loop, sys::Workers& workers, std::string wanted, Settings settings,
                                 image::Progress progress) {
  EngineChoice choice;
  for (const std::string name : engine::kEngineNames) {
    if (wanted != kAutomaticEngine && wanted != name) continue;
    std::string problem;
    try {
      choice.engine = engine::make_engine(name, loop, workers, settings.rate_limits);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty() && wanted == kAutomaticEngine && name != engine::kQemuEmulated) {
      Host host{loop, workers, *choice.engine, settings};
      problem = co_await trial_verdict(host, progress);
    }
    if (problem.empty()) {
      choice.is_new = wanted == kAutomaticEngine && record_choice(settings.cache_folder, name);
      co_return choice;
    }
    choice.passed_over.push_back(fmt::format("{}: {}", name, problem));
  }
  throw Error(ErrorKind::failed_precondition,
              "no engine can be used (`paddock doctor` gives the remedies):\n  {}",
              fmt::join(choice.passed_over, "\n  "));
}

std::optional<std::string> remembered_trial(const engine::Engine& engine, const fs::path& cache_folder) {
  return sys::read_file_if_exists(cache_folder / kTrialsFolder / trial_name(engine) / kVerdictFile);
}

}  // namespace paddock::node
