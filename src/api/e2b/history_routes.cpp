#include "api/e2b/routes.h"
#include "api/e2b/sandbox_views.h"
#include "sys/text.h"

// A sandbox's metrics and its log.
namespace paddock::api::e2b {
namespace {

constexpr std::int64_t kMaxLogLines = 1000;
constexpr std::size_t kMaxEventsRead = 100'000;
constexpr std::size_t kMaxSandboxesMeasured = 100;
constexpr std::int64_t kLatestMillisecond = 253'402'300'799'000;

json::object sample_view(const control::Sample& sample, const model::Sandbox& sandbox) {
  const auto bytes = [](std::uint64_t claimed) { return std::min<std::uint64_t>(claimed, 1ULL << 53U); };
  return {{"timestamp", sys::to_rfc3339(sample.at)}, {"timestampUnix", sample.at.time_since_epoch() / 1s},
          {"cpuCount", sandbox.size.cpus},           {"cpuUsedPct", sample.cpu_percent},
          {"memUsed", bytes(sample.memory_used)},    {"memTotal", bytes(sample.memory_max)},
          {"memCache", bytes(sample.memory_cache)},  {"diskUsed", bytes(sample.disk_used)},
          {"diskTotal", bytes(sample.disk_max)}};
}

Task<http::Response> get_metrics(const Call& call) {
  const std::int64_t start = query_number(call, "start").value_or(0);
  const std::int64_t end = query_number(call, "end").value_or(INT64_MAX);
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  const std::vector<control::Sample> samples =
      co_await call.services.metrics.history(call.tenant, sandbox.id);
  json::array items;
  for (const control::Sample& sample : samples) {
    const std::int64_t second = sample.at.time_since_epoch() / 1s;
    if (second >= start && second <= end) items.push_back(sample_view(sample, sandbox));
  }
  co_return json_response(200, json::value(std::move(items)));
}

Task<> add_latest_sample(const Call& call, std::string id, json::object& latest) {
  try {
    const model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, id);
    const std::vector<control::Sample> samples = co_await call.services.metrics.history(call.tenant, id);
    if (!samples.empty()) latest[model::compact_id(id)] = sample_view(samples.back(), sandbox);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
  }
}

Task<http::Response> get_latest_metrics(const Call& call) {
  const std::string list = call.query("sandbox_ids").value_or("");
  const std::vector<std::string_view> ids = sys::split(list, ',');
  if (list.empty() || ids.size() > kMaxSandboxesMeasured)
    throw Error(ErrorKind::invalid, "`sandbox_ids` must have 1 to {} ids", kMaxSandboxesMeasured);
  json::object latest;
  std::vector<Task<>> readings;
  readings.reserve(ids.size());
  for (const std::string_view id : ids)
    readings.push_back(add_latest_sample(call, model::parse_sandbox_id(id).value_or(""), latest));
  co_await sys::together(std::move(readings));
  co_return json_response(200, json::object{{"sandboxes", std::move(latest)}});
}

struct LogLine {
  Time at;
  std::string level;
  std::string logger;
  std::string message;
};

LogLine line_of(const model::Event& event) {
  const auto detail = [&](std::string_view name) {
    const json::value* value =
        event.details.is_object() ? event.details.get_object().if_contains(name) : nullptr;
    return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
  };
  std::string message = fmt::format("{} {}", detail("kind"), event.type);
  if (const std::string cause = detail("cause"); !cause.empty() && cause != "requested")
    message += " (" + cause + ")";
  if (const std::string text = detail("message"); !text.empty()) message += ": " + text;
  return {event.created_at, event.type.ends_with("failed") ? "error" : "info", "lifecycle",
          std::string(sys::trim(message))};
}

LogLine line_of(const model::EgressEntry& entry) {
  return {entry.at, entry.verdict == model::Verdict::allow ? "info" : "warn", "egress",
          fmt::format("{} {} {}{} {}", sys::name_of(entry.verdict), sys::name_of(entry.traffic), entry.host,
                      entry.port ? fmt::format(":{}", *entry.port) : "", entry.message)};
}

// What has happened to it, and what it has asked of the network. Oldest first.
Task<std::vector<LogLine>> read_log(const Call& call, const std::string& start_parameter) {
  const Time start(std::min(query_number(call, start_parameter).value_or(0), kLatestMillisecond) * 1ms);
  const std::int64_t limit =
      std::clamp<std::int64_t>(query_number(call, "limit").value_or(kMaxLogLines), 1, kMaxLogLines);
  if (call.query("direction") == "backward") throw Error(ErrorKind::invalid, "a log is read only forward");
  store::EventQuery events{.tenant = call.tenant, .sandbox_id = sandbox_in_path(call), .limit = kMaxLogLines};
  std::vector<LogLine> lines;
  std::size_t read = 0;
  for (bool more = true; more && std::ssize(lines) < limit && read < kMaxEventsRead;) {
    const std::vector<model::Event> page = co_await call.services.operations.events(events, Deadline());
    for (const model::Event& event : page) {
      events.after_position = event.position;
      if (event.created_at >= start && (event.ends_operation || !event.operation_id))
        lines.push_back(line_of(event));
    }
    read += page.size();
    more = std::ssize(page) == events.limit;
  }
  if (read == 0) call.services.roster.find(call.tenant, events.sandbox_id);
  const store::EgressQuery query{.tenant = call.tenant,
                                 .sandbox_id = events.sandbox_id,
                                 .after = start.time_since_epoch() / 1us,
                                 .limit = limit};
  const std::vector<model::EgressEntry> entries = co_await call.services.egress_log.read(query, Deadline());
  for (const model::EgressEntry& entry : entries) {
    if (entry.at >= start) lines.push_back(line_of(entry));
  }
  std::ranges::sort(lines, {}, &LogLine::at);
  lines.resize(std::min(std::ssize(lines), limit));
  co_return lines;
}

json::array entries_view(const std::vector<LogLine>& lines) {
  json::array entries;
  for (const LogLine& line : lines) {
    entries.push_back({{"timestamp", sys::to_rfc3339(line.at)},
                       {"level", line.level},
                       {"message", line.message},
                       {"fields", json::object{{"logger", line.logger}}}});
  }
  return entries;
}

Task<http::Response> get_logs(const Call& call) {
  const std::vector<LogLine> lines = co_await read_log(call, "start");
  json::array older_form;
  for (const LogLine& line : lines) {
    const json::object fields{{"level", line.level}, {"logger", line.logger}, {"message", line.message}};
    older_form.push_back({{"timestamp", sys::to_rfc3339(line.at)}, {"line", json::serialize(fields)}});
  }
  co_return json_response(200,
                          json::object{{"logs", std::move(older_form)}, {"logEntries", entries_view(lines)}});
}

Task<http::Response> get_log_entries(const Call& call) {
  const std::vector<LogLine> lines = co_await read_log(call, "cursor");
  co_return json_response(200, json::object{{"logs", entries_view(lines)}});
}

}  // namespace

std::span<const Route> history_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/sandboxes/metrics", Credential::api_key, get_latest_metrics},
      {"GET", "/sandboxes/{sandbox_id}/metrics", Credential::api_key, get_metrics},
      {"GET", "/sandboxes/{sandbox_id}/logs", Credential::api_key, get_logs},
      {"GET", "/v2/sandboxes/{sandbox_id}/logs", Credential::api_key, get_log_entries},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
