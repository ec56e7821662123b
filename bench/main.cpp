// Measures Paddock through its public API, beside its baselines. `./dev bench` runs it with no network.

#include <sys/prctl.h>

#include <csignal>

#include "cli/lifecycle.h"
#include "cli/stack.h"
#include "jail/jail.h"
#include "rows.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::bench {
namespace {

struct Row {
  std::string_view name;
  std::size_t pool_size;
  Task<> (*measure)(Bench&);
  std::string (*settings)(const fs::path&) = nullptr;
};

constexpr std::array<Row, 11> kRows{{{"S1", node::Settings::kDefaultPoolSize, measure_pooled_create},
                                     {"S2", 0, measure_unpooled_create},
                                     {"S3", 0, measure_command},
                                     {"S4", 0, measure_transfers},
                                     {"S5", node::Settings::kDefaultPoolSize, measure_saving},
                                     {"S6", node::Settings::kDefaultPoolSize, measure_fork},
                                     {"S7", 0, measure_idle_cost},
                                     {"S8", 0, measure_egress, egress_settings},
                                     {"import", 0, measure_import},
                                     {"e2b", node::Settings::kDefaultPoolSize, measure_e2b},
                                     {"S7s", 0, measure_suspended}}};

Task<> measure_rows(node::Host& host, node::Templates& templates, std::vector<Row> rows, Report& report) {
  const model::Shape usual;
  const auto snapshot = co_await templates.get(usual);
  for (const Row& row : rows) {
    cli::tell(fmt::format("measuring {}", row.name));
    report.set_row(std::string(row.name));
    const fs::path& folder = host.settings.machines_folder;
    Server server(host.loop, folder / row.name,
                  fmt::format("engine = '{}'\npool.size = {}\n{}", host.engine.name(), row.pool_size,
                              row.settings != nullptr ? row.settings(folder) : ""));
    Bench bench{host, *snapshot, server, report};
    co_await sys::finally(row.measure(bench), server.stop());
  }
}

Task<> run(cli::Context& context, std::vector<std::string_view> arguments) {
  const bool as_json = std::erase(arguments, "--json") > 0;
  std::vector<Row> rows;
  for (const std::string_view name : arguments) {
    const auto* row = std::ranges::find(kRows, name, &Row::name);
    if (row == kRows.end()) throw Error(ErrorKind::invalid, "there is no row {}", sys::quote(name));
    rows.push_back(*row);
  }
  if (rows.empty()) rows.assign(kRows.begin(), kRows.end() - 1);  // The last takes as long as all the others.

  const cli::Paths paths = cli::Paths::from_environment();
  // Beside the build, as /tmp may be in memory, where a commit costs nothing.
  const fs::path folder = sys::own_program().parent_path() / ("bench-" + sys::random_hex(4));
  sys::make_private_directory(folder);
  context.paths = paths;
  const cli::Config config = cli::Config::load(paths);
  cli::Platform platform;
  co_await platform.discover(context, config, folder);
  sys::make_private_directory(platform.settings.machines_folder);
  node::Host host{context.loop, platform.workers, *platform.choice.engine, platform.settings};
  cli::tell("the engine is " + host.engine.name());
  node::Templates templates(host);
  Report report;
  const std::optional<int> signal = co_await cli::until_signal(
      context, sys::finally(measure_rows(host, templates, rows, report), templates.stop()));
  fs::remove_all(folder);
  if (signal) throw Error(ErrorKind::internal, "interrupted");
  report.print(as_json);
}

}  // namespace
}  // namespace paddock::bench

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == paddock::jail::kHelperCommand) return paddock::jail::helper_main();
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0,
          0);  // As the jail does. With huge pages the baseline would use more memory.
  ::unsetenv("PADDOCK_URL");
  ::unsetenv("PADDOCK_API_KEY");
  try {
    paddock::cli::Context context;
    paddock::log::to_stderr();
    paddock::sys::run(context.loop, paddock::bench::run(context, {argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    paddock::cli::tell(error.what());
    return 1;
  }
}
