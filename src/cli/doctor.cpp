#include "cli/client.h"
#include "cli/commands.h"
#include "cli/host_advice.h"
#include "engine/engines.h"
#include "engine/firecracker/program.h"
#include "image/built_in.h"
#include "jail/cgroup.h"
#include "model/node.h"
#include "model/template.h"
#include "node/engine_choice.h"

namespace paddock::cli {
namespace {

constexpr std::string_view kEmulationNotes =
    R"( (QEMU with an emulated CPU; it needs no KVM, and guests run many times slower)
  It protects against: code in the guest, root included, reaching the host's files, processes or
    network, or another sandbox.
  Its limit: QEMU does not treat emulation as a security boundary, so assume that a determined attacker
    can take over the VMM. The boundary is then the jail around it (namespaces, seccomp, no capabilities),
    which a bug in the host's kernel could breach.
)";

constexpr std::string_view kKvmNotes = R"( (hardware virtualisation)
  It protects against: code in the guest, root included, reaching the host's files, processes or
    network, or another sandbox. An attacker must break the VMM and then the jail around it, or KVM itself.
  Its limit: bugs in KVM, and side channels in the CPU and memory, which the host's settings above reduce.
)";

void print_checks(const std::vector<Requirement>& checks, const char* if_unmet) {
  for (const auto& [name, met, finding, remedy] : checks) {
    print(fmt::format("{:<8} {:<19} {}\n", met ? "ok" : if_unmet, name, finding));
    if (!met && !remedy.empty()) print(fmt::format("{:<28} fix: {}\n", "", remedy));
  }
}

std::vector<Requirement> check_engines(Context& context, const Config& config) {
  sys::Workers workers(1);
  std::vector<Requirement> engines;
  for (const std::string name : engine::kEngineNames) {
    std::string remedy = name == engine::kFirecracker
                             ? fmt::format("on a host with KVM, {}", engine::firecracker::kHowToInstall)
                             : fmt::format("{}sudo apt-get install qemu-system-x86",
                                           name == engine::kQemuKvm ? "on a host with KVM, " : "");
    engines.push_back(requirement(name, std::move(remedy), [&] {
      const auto candidate = engine::make_engine(name, context.loop, workers, config.node.rate_limits);
      const auto verdict = node::remembered_trial(*candidate, context.paths.cache);
      if (verdict && !verdict->empty() && config.engine == node::kAutomaticEngine) {
        throw Error(ErrorKind::failed_precondition, "{}", *verdict);
      }
      const std::string version =
          name == engine::kFirecracker ? ", version " + engine::firecracker::find_firecracker().version : "";
      return (verdict == "" ? "has passed its trial" : "available") + version;
    }));
  }
  return engines;
}

Task<Requirement> check_server(Context& context, std::string& engine_in_use) {
  Requirement server{
      .name = "server", .met = true, .finding = "not running; `paddock run` works alone", .remedy = ""};
  try {
    if (const auto address = find_server(context.paths)) {
      ApiClient api(context.loop, *address);
      const auto status = sys::from_json<model::NodeStatus>(co_await api.get("/v1/status"));
      engine_in_use = status.engine;
      server.finding =
          fmt::format("{}, {} of {} warm VMs ready, {} of {} MiB admitted", address->url, status.pool_ready,
                      status.pool_size, status.memory_admitted_mib, status.memory_limit_mib);
    }
  } catch (const Error& error) {
    server = {"server", false, error.what(),
              "check PADDOCK_URL and PADDOCK_API_KEY, or restart `paddock serve`"};
  }
  co_return server;
}

}  // namespace

Task<int> execute(Context& context, Doctor /*options*/) {
  const Paths& paths = context.paths;
  Config config;
  std::vector<Requirement> checks = check_requirements(paths, true);
  checks.push_back(requirement("settings", "correct that line; docs/settings.md lists the settings", [&] {
    config = Config::load(paths);
    return fs::exists(paths.config_file()) ? paths.config_file().native() : "the defaults";
  }));
  checks.push_back(requirement("base template", "remove that folder, and it is made again", [&] {
    const auto image = image::find_built_in(paths.cache, model::kBaseTemplate);
    return image ? image->folder.native() : "not made yet; the first sandbox makes it";
  }));

  const std::vector<Requirement> engines = check_engines(context, config);
  const auto chosen = std::ranges::find_if(engines, [&](const Requirement& engine) {
    return engine.met && (config.engine == node::kAutomaticEngine || config.engine == engine.name);
  });
  std::string in_use = chosen != engines.end() ? chosen->name : "";
  if (in_use.empty())
    checks.push_back({"engine", false, fmt::format("\"{}\" finds none to use", config.engine), "see below"});
  checks.push_back(co_await check_server(context, in_use));
  print_checks(checks, "PROBLEM");

  print("\nEngines, the best first:\n");
  print_checks(engines, "no");

  print("\nFor production:\n");
  std::vector<Requirement> advice = check_production_settings("/");
  advice.push_back(requirement(
      "cgroups",
      "without them a busy sandbox can starve the others; docs/engines.md says how to delegate one",
      [&] { return "each VM is limited, in " + jail::prepare_cgroup_parent(config.node.cgroup).native(); }));
  advice.push_back(
      requirement("disk copies", "as root and with the server stopped, run `paddock setup-xfs`", [&] {
        if (fs::exists(paths.disk_image()) ||
            sys::can_clone_in(fs::exists(paths.machines()) ? paths.machines() : paths.home))
          return "the filesystem shares blocks (reflink), so a fork copies no disk";
        throw Error(ErrorKind::failed_precondition,
                    "the filesystem cannot share blocks (no reflink), so a fork copies the disk");
      }));
  advice.push_back(requirement("skopeo", "sudo apt-get install skopeo", [] {
    const std::optional<fs::path> program = sys::find_program("skopeo");
    if (!program) throw Error(ErrorKind::not_found, "not installed, so no container image can be imported");
    return program->native();
  }));
  advice.push_back(requirement("pip", "sudo apt-get install python3-pip", [] {
    const std::optional<fs::path> program = sys::find_program("pip3");
    if (!program)
      throw Error(ErrorKind::not_found, "not installed, so the template mcp-gateway cannot be made");
    return program->native();
  }));
  print_checks(advice, "advice");

  if (!in_use.empty())
    print(
        fmt::format("\nEngine: {}{}", in_use, in_use == engine::kQemuEmulated ? kEmulationNotes : kKvmNotes));
  co_return std::ranges::all_of(checks, &Requirement::met) ? 0 : 1;
}

}  // namespace paddock::cli
