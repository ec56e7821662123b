#include "control/metrics.h"

namespace paddock::control {
namespace {

constexpr Duration kSampleInterval = 5s;
constexpr Duration kFirstSampleSpan = 100ms;
constexpr std::size_t kMaxSamples = 360;
constexpr std::size_t kWalkedAtOnce = 1000;

// Drops every other one of the older half.
void thin(std::vector<Sample>& samples) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (i % 2 == 0 || i > samples.size() / 2) samples[kept++] = samples[i];
  }
  samples.resize(kept);
}

}  // namespace

Task<std::vector<Sample>> Metrics::history(const std::string& tenant, const std::string& sandbox_id) {
  const std::shared_ptr<Presence> presence = commons_.roster.find(tenant, sandbox_id);
  const std::shared_ptr<Series> series =
      series_.emplace(sandbox_id, std::make_shared<Series>()).first->second;
  if (series->samples.empty()) co_await read(presence);
  if (series->samples.empty() && series->cpu_time) {
    co_await sys::sleep_until(after(kFirstSampleSpan));
    co_await read(presence);
  }
  co_return series->samples;
}

Task<> Metrics::sample_periodically() {
  const Roster& roster = commons_.roster;
  for (;;) {
    co_await sys::sleep_until(after(kSampleInterval));
    std::erase_if(series_, [&](const auto& entry) { return !roster.find_anywhere(entry.first); });
    std::size_t walked = 0;
    for (auto next = roster.next_older(nullptr); next; next = roster.next_older(next.get())) {
      if (next->state == model::SandboxState::running && (next->idle.lease || series_.contains(next->id)))
        tasks_.spawn(read(next));
      if (++walked % kWalkedAtOnce == 0) co_await sys::yield();
    }
  }
}

Task<> Metrics::read(std::shared_ptr<Presence> presence) {
  const std::shared_ptr<Series> series =
      series_.emplace(presence->id, std::make_shared<Series>()).first->second;
  if (presence->shown_state() != model::SandboxState::running || std::exchange(series->is_reading, true))
    co_return;
  const std::shared_ptr<void> until_done(nullptr, [series](void*) { series->is_reading = false; });
  model::GuestStats stats;
  try {
    const std::shared_ptr<model::Guest> guest = co_await commons_.node.guest(presence->id);
    stats = co_await guest->stats();
  } catch (const Error&) {
    co_return;  // It has stopped, or is too busy, and its series has a gap.
  }
  const Time now = sys::now();
  const auto before = std::exchange(series->cpu_time, std::pair(now, stats.cpu_usage_usec));
  if (!before || before->first < presence->in_state_since || before->first >= now) co_return;
  const auto used =
      static_cast<double>(stats.cpu_usage_usec - std::min(before->second, stats.cpu_usage_usec));
  const auto possible = static_cast<double>((now - before->first) / 1us * presence->cpus);
  series->samples.push_back({now, std::min(100 * used / possible, 100.0), stats.memory_max,
                             stats.memory_current, stats.memory_cache, stats.disk_max, stats.disk_current});
  if (series->samples.size() > kMaxSamples) thin(series->samples);
}

}  // namespace paddock::control
