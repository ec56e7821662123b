#include "api/e2b/template_views.h"

#include "api/e2b/template_names.h"
#include "api/e2b/wire.h"

namespace paddock::api::e2b {
namespace {

constexpr const char* kNoBuildId = "00000000-0000-0000-0000-000000000000";

void add_template_size(json::object& view, const model::Resources& resources) {
  const model::Size usual;
  view["cpuCount"] = resources.vcpu.value_or(usual.cpus);
  view["memoryMB"] = resources.memory_mib.value_or(usual.memory_mib);
  view["diskSizeMB"] = resources.disk_mib.value_or(usual.disk_mib);
  view["envdVersion"] = kEnvdVersion;
}

// From its release, as the build's own record may have expired.
json::object default_build_view(const model::Release& release, const std::string& build_id) {
  const std::string made_at = sys::to_rfc3339(release.created_at);
  json::object view{{"buildID", build_id},
                    {"status", "ready"},
                    {"createdAt", made_at},
                    {"updatedAt", made_at},
                    {"finishedAt", made_at}};
  add_template_size(view, release.resources);
  return view;
}

}  // namespace

std::string_view build_status_of(const model::Build& build) {
  if (!build.completed_at) return build.awaits_recipe ? "waiting" : "building";
  return build.state == model::BuildState::succeeded ? "ready" : "error";
}

bool is_build_of(const model::Build& build, const model::Template& record) {
  // The native API makes a template only when its first build has succeeded.
  return build.name == record.name && build.completed_at.value_or(Time::max()) >= record.created_at;
}

json::object build_view(const model::Build& build, const model::Template& record) {
  json::array tags;
  for (const auto& [tag, tagging] : record.taggings) {
    if (tagging.build_id == build.id) tags.emplace_back(their_tag(tag));
  }
  json::object view{{"buildID", their_build_id(build.id)},
                    {"status", build_status_of(build)},
                    {"createdAt", sys::to_rfc3339(build.created_at)},
                    {"updatedAt", sys::to_rfc3339(build.completed_at.value_or(build.created_at))},
                    {"tags", std::move(tags)}};
  if (build.completed_at) view["finishedAt"] = sys::to_rfc3339(*build.completed_at);
  add_template_size(view, {build.size.cpus, build.size.memory_mib, build.size.disk_mib});
  return view;
}

json::object template_view(const control::TemplateStatus& status, std::span<const model::Build> builds) {
  const model::Template& record = status.record;
  const bool is_built_in = record.tenant.empty();
  std::optional<std::string_view> latest_status;
  std::size_t build_count = record.builds.size();
  for (const model::Build& build : builds) {
    if (is_built_in || !is_build_of(build, record)) continue;
    if (!latest_status && std::ranges::count(build.tags, kLatestTag) > 0)
      latest_status = build_status_of(build);
    if (!build.release_id) ++build_count;
  }
  const auto tagging = record.taggings.find(kLatestTag);
  const bool has_default = tagging != record.taggings.end();
  const std::string build_id = has_default ? their_build_id(tagging->second.build_id) : kNoBuildId;
  json::object view{
      {"templateID", record.name},
      {"buildID", build_id},
      {"public", is_built_in},
      {"isDefault", is_built_in},
      {"aliases", json::array{record.name}},
      {"names", json::array{record.name}},
      {"createdAt", sys::to_rfc3339(record.created_at)},
      {"updatedAt", sys::to_rfc3339(record.updated_at)},
      {"createdBy", nullptr},
      {"lastSpawnedAt", nullptr},
      {"spawnCount", 0},
      {"buildCount", build_count},
      {"buildStatus", latest_status.value_or(has_default || is_built_in ? "ready" : "waiting")}};
  if (record.description) view["description"] = *record.description;

  model::Release release = status.releases.empty() ? model::Release() : status.releases.front();
  if (has_default)
    release = *std::ranges::find(status.releases, record.tags.at(kLatestTag), &model::Release::id);
  add_template_size(view, release.resources);
  if (has_default || is_built_in) view["defaultBuild"] = default_build_view(release, build_id);
  return view;
}

}  // namespace paddock::api::e2b
