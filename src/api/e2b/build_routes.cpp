#include "api/e2b/build_request.h"
#include "api/e2b/grants.h"
#include "api/e2b/routes.h"
#include "api/e2b/snapshot_names.h"
#include "api/e2b/template_names.h"
#include "api/e2b/template_views.h"
#include "api/origin.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr Duration kUploadUrlLife = 30min;
constexpr std::int64_t kMostLogEntries = 100;
constexpr auto kBuildLogLevels = std::to_array<std::string_view>({"debug", "info", "warn", "error"});

// NOLINTBEGIN(readability-identifier-naming): they are the wire's.
struct NewBuildBody {
  std::optional<std::string> name;
  std::string alias;
  std::vector<std::string> tags;
  std::optional<std::int64_t> cpuCount;
  std::optional<std::int64_t> memoryMB;
  std::optional<std::int64_t> maxCpuCount;
  std::optional<std::int64_t> maxMemoryMB;
  std::uint32_t minFreeDiskMb = 0;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(NewBuildBody, (),
                      (name, alias, tags, cpuCount, memoryMB, maxCpuCount, maxMemoryMB, minFreeDiskMb))

model::Resources resources_of_build(const NewBuildBody& body, const model::Size& largest) {
  const model::Size usual;
  // Any template starts at any size up to the operator's largest, so these two need only be within that.
  const auto require_reachable = [](const char* field, std::optional<std::int64_t> asked, std::int64_t least,
                                    std::int64_t most) {
    if (asked && (*asked < least || *asked > most))
      throw Error(ErrorKind::invalid, "`{}` must be from {} to {}", field, least, most);
  };
  require_reachable("maxCpuCount", body.maxCpuCount, body.cpuCount.value_or(usual.cpus), largest.cpus);
  require_reachable("maxMemoryMB", body.maxMemoryMB, body.memoryMB.value_or(usual.memory_mib),
                    largest.memory_mib);

  model::Resources resources{.vcpu = body.cpuCount, .memory_mib = body.memoryMB};
  // A sandbox's disk begins empty, but for the filesystem's own records.
  const std::int64_t disk_mib = std::int64_t{body.minFreeDiskMb} * 17 / 16 + 256;
  if (disk_mib > usual.disk_mib) resources.disk_mib = disk_mib;
  return resources;
}

Task<bool> names_a_snapshot(const Call& call, std::string name) {
  if (call.services.templates.has(call.tenant, TemplateName::parse(name).name)) co_return false;
  if (snapshot_id_in(name)) co_return true;
  const control::Page<model::Snapshot> page =
      co_await call.services.snapshots.list(snapshots_named(call, name));
  co_return !page.records.empty();
}

Task<http::Response> announce_build(const Call& call) {
  auto body = co_await read_as<NewBuildBody>(call);
  const model::IdempotencyKey key = key_of(call, sys::encode(body));
  const TemplateName named = TemplateName::parse(body.name.value_or(body.alias));
  if (named.name == "tags" || named.name == "aliases")
    throw Error(ErrorKind::invalid, "a template cannot be named {}, which is part of a route", named.name);
  const bool is_snapshot = co_await names_a_snapshot(call, named.name);
  if (is_snapshot)
    throw Error(ErrorKind::conflict, "{} is the name of a snapshot: delete that, or choose another",
                named.name);
  if (named.tag) body.tags.insert(body.tags.begin(), *named.tag);
  if (body.tags.empty()) body.tags.emplace_back(kLatestTag);

  model::BuildRequest request{.tags = our_tags(body.tags),
                              .resources = resources_of_build(body, call.services.settings.largest)};
  const model::Build build = co_await call.services.builds.announce(key, named.name, std::move(request));
  json::array tags;
  for (const std::string& tag : build.tags) tags.emplace_back(their_tag(tag));
  co_return json_response(202, json::object{{"templateID", build.name},
                                            {"buildID", their_build_id(build.id)},
                                            {"public", false},
                                            {"names", json::array{build.name}},
                                            {"aliases", json::array{build.name}},
                                            {"tags", std::move(tags)}});
}

const std::string& hash_in_path(const Call& call) { return call.parameters.find("hash")->second; }

Task<http::Response> offer_upload(const Call& call) {
  const std::string key = upload_key_of(hash_in_path(call));
  const std::string name = call.services.templates.get(call.tenant, template_in_path(call).name).record.name;
  const bool is_present = co_await call.services.builds.has_upload(call.tenant, key);
  const std::string& public_url = call.services.ports.settings.public_url;
  const std::string url =
      fmt::format("{}/templates/{}/files/{}?token={}",
                  public_url.empty() ? origin_seen_by_client(call.request) : public_url, name,
                  hash_in_path(call), make_grant(call, "upload " + hash_in_path(call), kUploadUrlLife));
  co_return json_response(201, json::object{{"present", is_present}, {"url", url}});
}

Task<http::Response> store_upload(const Call& call) {
  co_await call.services.builds.put_upload(call.tenant, upload_key_of(hash_in_path(call)),
                                           call.request.read_some);
  co_return http::Response();
}

Task<http::Response> accept_upload(const Call& call) {
  return answer_with_grant(call, call.query("token").value_or(""), "upload " + hash_in_path(call),
                           store_upload);
}

Task<model::Build> build_in_path(const Call& call) {
  const std::string& id = call.parameters.find("build_id")->second;
  model::Build build = co_await call.services.builds.get(call.tenant, "bld_" + sys::to_lower(id));
  if (build.name == template_in_path(call).name) co_return build;
  throw Error(ErrorKind::not_found, "the build {} is of the template {}", id, build.name);
}

Task<> supply_recipe(const Call& call, std::string id) {
  const json::object body = co_await read_object(call);
  model::BuildRequest request = parse_build_start(body);
  if (auto& from = request.recipe.origin.from_template) {
    const bool is_snapshot = co_await names_a_snapshot(call, from->base);
    if (is_snapshot) {
      throw Error(
          ErrorKind::invalid,
          "{} is a snapshot, and a build begins only from a template or an image (a sandbox can begin "
          "from it)",
          sys::quote(from->base));
    }
    from->base = co_await template_ref_of(call, from->base);
  }
  const model::IdempotencyKey key = key_of(call, json::serialize(body));
  co_await call.services.builds.supply(key, std::move(id), std::move(request));
}

Task<http::Response> start_build(const Call& call) {
  const model::Build build = co_await build_in_path(call);
  // No client tries again after a refusal, so the build must not wait for that.
  co_await sys::on_failure(supply_recipe(call, build.id),
                           call.services.builds.withdraw(call.tenant, build.id));
  co_return http::Response{.status = 202};
}

std::size_t rank_of_level(model::LogLevel level) {
  if (level == model::LogLevel::error) return 3;
  return level == model::LogLevel::warning ? 2 : 1;
}

json::array log_entry_views(std::span<const model::BuildLine> lines) {
  json::array views;
  for (const model::BuildLine& line : lines) {
    views.push_back(json::object{{"timestamp", sys::to_rfc3339(line.at)},
                                 {"level", kBuildLogLevels.at(rank_of_level(line.level))},
                                 {"message", line.text},
                                 {"step", line.step}});
  }
  return views;
}

std::size_t log_limit_of(const Call& call) {
  return std::min(query_number(call, "limit").value_or(kMostLogEntries), kMostLogEntries);
}

// Of the lines at the query's level or above, as are `offset` and `limit`.
Task<control::BuildLogPage> read_build_log(const Call& call, std::size_t offset, std::size_t limit) {
  // Not as the route's role, or each poll would be in the audit trail.
  call.caller.require(model::Role::member);
  const std::size_t least =
      std::ranges::find(kBuildLogLevels, call.query("level").value_or("debug")) - kBuildLogLevels.begin();
  if (least == kBuildLogLevels.size())
    throw Error(ErrorKind::invalid, "`level` is debug, info, warn or error");
  const model::Build build = co_await build_in_path(call);
  control::Builds& builds = call.services.builds;
  if (least <= rank_of_level(model::LogLevel::info))
    co_return co_await builds.read_log(call.tenant, build.id, offset, limit, Clock::now());

  control::BuildLogPage page = co_await builds.read_log(call.tenant, build.id, 0, SIZE_MAX, Clock::now());
  std::vector<model::BuildLine>& lines = page.lines;
  std::erase_if(lines, [least](const model::BuildLine& line) { return rank_of_level(line.level) < least; });
  lines.erase(lines.begin(), lines.begin() + static_cast<std::ptrdiff_t>(std::min(offset, lines.size())));
  lines.resize(std::min(limit, lines.size()));
  co_return page;
}

Task<http::Response> get_build_status(const Call& call) {
  const control::BuildLogPage page =
      co_await read_build_log(call, query_number(call, "logsOffset").value_or(0), log_limit_of(call));
  const model::Build& build = page.build;
  json::object view{{"templateID", build.name},
                    {"buildID", their_build_id(build.id)},
                    {"status", build_status_of(build)},
                    {"logs", json::array()},
                    {"logEntries", log_entry_views(page.lines)}};
  if (build_status_of(build) == "error") {
    view["reason"] = {{"message", build.problem ? build.problem->message : "the build was cancelled"},
                      {"step", build.step.empty() ? model::kOriginStep : build.step},
                      {"logEntries", json::array()}};
  }
  co_return json_response(200, view);
}

Task<http::Response> get_build_logs(const Call& call) {
  const std::string direction = call.query("direction").value_or("forward");
  if (direction != "forward" && direction != "backward")
    throw Error(ErrorKind::invalid, "`direction` is forward or backward");
  const bool is_forward = direction == "forward";
  const std::int64_t cursor = query_number(call, "cursor").value_or(is_forward ? 0 : INT64_MAX);
  control::BuildLogPage page = co_await read_build_log(call, 0, SIZE_MAX);
  std::erase_if(page.lines, [&](const model::BuildLine& line) {
    const std::int64_t at = line.at.time_since_epoch() / 1ms;
    return is_forward ? at < cursor : at > cursor;
  });
  if (!is_forward) std::ranges::reverse(page.lines);
  page.lines.resize(std::min(log_limit_of(call), page.lines.size()));
  co_return json_response(200, json::object{{"logs", log_entry_views(page.lines)}});
}

}  // namespace

std::span<const Route> build_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v3/templates", api_key, announce_build},
      {"GET", "/templates/{template_id}/files/{hash}", api_key, offer_upload, model::Role::member},
      {"PUT", "/templates/{template_id}/files/{hash}", none, accept_upload},
      {"POST", "/v2/templates/{template_id}/builds/{build_id}", api_key, start_build},
      {"GET", "/templates/{template_id}/builds/{build_id}/status", api_key, get_build_status},
      {"GET", "/templates/{template_id}/builds/{build_id}/logs", api_key, get_build_logs},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
