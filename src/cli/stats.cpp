// `stats`: what a sandbox uses.
#include "model/stats.h"

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"

namespace paddock::cli {
namespace {

// Columns of a fixed width, since with --follow the later rows are not known yet.
constexpr std::string_view kStatsRow = "{:<12}{:<23}{:<23}{:<11}{:<12}{:<12}{}\n";

std::string stats_heading() {
  return fmt::format(kStatsRow, "CPU TIME", "MEMORY", "DISK", "PROCESSES", "RECEIVED", "SENT", "DENIED");
}

std::string stats_row(const json::value& sample) {
  const auto stats = sys::from_json<model::GuestStats>(sample);
  return fmt::format(kStatsRow, fmt::format("{:.2f} s", static_cast<double>(stats.cpu_usage_usec) / 1e6),
                     size_text(stats.memory_current) + " / " + size_text(stats.memory_max),
                     size_text(stats.disk_current) + " / " + size_text(stats.disk_max), stats.pids_current,
                     size_text(stats.network_rx_bytes), size_text(stats.network_tx_bytes),
                     json::serialize(sample.at("tcp_denied_connections")));
}

Task<> show_stats(ApiClient& api, const Stats& options) {
  std::string heading = stats_heading();
  const ApiClient::EventHandler show = [&](const json::value& sample) {
    print(options.json ? json::serialize(sample) + "\n" : std::exchange(heading, "") + stats_row(sample));
  };
  if (options.follow) co_return co_await api.follow(sandbox_path(options.id) + "/metrics-stream", show);
  const json::value sample = co_await api.get(sandbox_path(options.id) + "/stats");
  if (options.json) co_return print_json(sample);
  show(sample);
}

}  // namespace

Task<int> execute(Context& context, Stats options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, show_stats(api, options));
}

}  // namespace paddock::cli
