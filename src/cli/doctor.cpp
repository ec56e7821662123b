#include "cli/client.h"
#include "cli/commands.h"
#include "cli/requirements.h"
#include "image/base.h"
#include "model/node.h"

namespace paddock::cli {
namespace {

constexpr std::string_view kEmulationNotes = R"(
Engine: qemu-emulated (QEMU with an emulated CPU; it needs no KVM, and guests run many times slower)
  It protects against: code in the guest, root included, reaching the host's files, processes or
    network, or another sandbox.
  Its limit: QEMU does not treat emulation as a security boundary, so assume that a determined attacker
    can take over the VMM. The boundary is then the jail around it (namespaces, seccomp, no capabilities),
    which a bug in the host's kernel could breach. Sandboxes compete freely for the host's CPUs.
)";

Task<Requirement> check_server(Context& context) {
  Requirement server{
      .name = "server", .met = true, .finding = "not running; `paddock run` works alone", .remedy = ""};
  try {
    if (const auto address = find_server(context.paths)) {
      ApiClient api(context.loop, *address);
      const auto status = sys::from_json<model::NodeStatus>(co_await api.get("/v1/status"));
      server.finding = fmt::format("{}, {}, {} of {} warm VMs ready, {} of {} MiB admitted", address->url,
                                   status.engine, status.pool_ready, status.pool_size,
                                   status.memory_admitted_mib, status.memory_limit_mib);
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
  std::vector<Requirement> checks = check_requirements(paths, true);
  checks.push_back(requirement("settings", "correct that line; docs/settings.md lists the settings", [&] {
    Config::load(paths);
    return fs::exists(paths.config_file()) ? paths.config_file().native() : "the defaults";
  }));
  checks.push_back(requirement("base template", "remove that folder, and it is made again", [&] {
    const auto image = image::find_base_image(paths.cache);
    return image ? image->folder.native() : "not made yet; the first sandbox makes it";
  }));
  checks.push_back(co_await check_server(context));

  for (const auto& [name, met, finding, remedy] : checks) {
    print(fmt::format("{:<8} {:<19} {}\n", met ? "ok" : "PROBLEM", name, finding));
    if (!met) print(fmt::format("{:<28} fix: {}\n", "", remedy));
  }
  print(kEmulationNotes);
  co_return std::ranges::all_of(checks, &Requirement::met) ? 0 : 1;
}

}  // namespace paddock::cli
