#include "api/native/template_routes.h"

#include "api/native/errors.h"
#include "api/native/views.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

struct TemplateBody {
  std::optional<std::string> name;
  std::optional<std::string> description;
};
BOOST_DESCRIBE_STRUCT(TemplateBody, (), (name, description))

struct TagBody {
  std::optional<std::string> tag;
};
BOOST_DESCRIBE_STRUCT(TagBody, (), (tag))

struct PruneTemplatesBody {
  bool dry_run = false;
};
BOOST_DESCRIBE_STRUCT(PruneTemplatesBody, (), (dry_run))

struct BaseSnapshotPolicyBody {
  bool enabled = true;
};
BOOST_DESCRIBE_STRUCT(BaseSnapshotPolicyBody, (), (enabled))

json::object release_view(const model::Release& release, const model::Template& owner) {
  json::array tags;
  for (const auto& [tag, id] : owner.tags) {
    if (id == release.id) tags.emplace_back(tag);
  }
  const bool is_built_in = release.tenant.empty();
  json::object object{
      {"id", release.id},
      {"template_name", release.name},
      {"reference", release.name + "@" + release.digest},
      {"content_hash", release.digest},
      {"arch", "x86_64"},
      {"built_at", is_built_in ? json::value() : time_view(release.created_at)},
      {"artifact_size_bytes", is_built_in ? json::value() : json::value(release.stage.size_bytes())},
      {"has_base_snapshot", true},
      {"snapshots", json::array()},
      {"resources", sys::to_json(release.resources)},
      {"defaults", is_built_in ? json::value() : sys::to_json(release.stage.defaults)},
      {"apps", sys::to_json(release.stage.apps)}};
  object["tags"] = std::move(tags);
  return object;
}

json::object template_view(const control::TemplateStatus& status) {
  const model::Template& record = status.record;
  json::array variants;
  for (const model::Release& release : status.releases) variants.push_back(release_view(release, record));
  json::object object{{"name", record.name},
                      {"description", sys::to_json(record.description)},
                      {"built_in", record.tenant.empty()},
                      {"created_at", time_view(record.created_at)},
                      {"updated_at", time_view(record.updated_at)}};
  object["variants"] = std::move(variants);
  return object;
}

const std::string& release_in_path(const Call& call) { return call.parameters.find("release_id")->second; }

http::Response release_response(const Call& call, const std::string& which) {
  const model::Release release = call.services.templates.release(call.tenant, which);
  return json_response(200,
                       release_view(release, call.services.templates.get(call.tenant, release.name).record));
}

Task<http::Response> list_templates(const Call& call) {
  const Paging paging(call, "templates");
  std::vector<control::TemplateStatus> found =
      call.services.templates.list(call.tenant, paging.position().value_or(""), paging.limit() + 1);
  std::optional<std::string> next;
  if (found.size() > paging.limit()) {
    found.pop_back();
    next = found.back().record.name;
  }
  json::array data;
  for (const control::TemplateStatus& status : found) data.push_back(template_view(status));
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> get_template(const Call& call) {
  co_return json_response(200,
                          template_view(call.services.templates.get(call.tenant, template_in_path(call))));
}

Task<http::Response> create_template(const Call& call) {
  const auto body = sys::from_json<TemplateBody>(co_await call.json_body());
  if (!body.name) sys::throw_wrong_shape("name", "a string");
  call.note("template_name", *body.name);
  const control::TemplateStatus status =
      co_await call.services.templates.create(call.tenant, sys::to_lower(*body.name), body.description);
  co_return json_response(201, template_view(status));
}

Task<http::Response> update_template(const Call& call) {
  const auto body = sys::from_json<TemplateBody>(co_await call.json_body());
  const control::TemplateStatus status =
      co_await call.services.templates.describe(call.tenant, template_in_path(call), body.description);
  co_return json_response(200, template_view(status));
}

Task<http::Response> delete_template(const Call& call) {
  co_await call.services.templates.remove(call.tenant, template_in_path(call));
  co_return ok_response();
}

Task<http::Response> get_base_snapshot_policy(const Call& call) {
  call.services.templates.get(call.tenant, template_in_path(call));
  co_return json_response(200, json::object{{"enabled", true}});
}

Task<http::Response> update_base_snapshot_policy(const Call& call) {
  const auto body = sys::from_json<BaseSnapshotPolicyBody>(co_await call.json_body());
  if (!body.enabled)
    throw Error(ErrorKind::invalid, "every sandbox begins from its template's snapshot")
        .with("field", "enabled");
  co_return co_await get_base_snapshot_policy(call);
}

// Templates by name, and the releases of each newest first.
Task<http::Response> list_releases(const Call& call) {
  const control::Templates& templates = call.services.templates;
  const std::optional<std::string> only = call.query("template_name");
  const Paging paging(call, "releases of " + only.value_or("all"));
  const std::string position = paging.position().value_or(" ");
  const std::string after_name = position.substr(0, position.find(' '));
  const std::string after_id = position.substr(after_name.size() + 1);
  json::array data;
  std::string last;
  for (const std::string& name : templates.names(call.tenant)) {
    if (name < after_name || name != only.value_or(name)) continue;
    const control::TemplateStatus status = templates.get(call.tenant, name);
    for (const model::Release& release : status.releases) {
      if (name == after_name && release.id >= after_id) continue;
      if (data.size() == paging.limit()) co_return json_response(200, paging.page(std::move(data), last));
      data.push_back(release_view(release, status.record));
      last = name + " " + release.id;
    }
  }
  co_return json_response(200, paging.page(std::move(data), std::nullopt));
}

Task<http::Response> get_release(const Call& call) {
  co_return release_response(call, release_in_path(call));
}

Task<http::Response> delete_release(const Call& call) {
  co_await call.services.templates.remove_release(call.tenant, release_in_path(call));
  co_return ok_response();
}

Task<http::Response> tag_release(const Call& call) {
  const std::string id = call.services.templates.release(call.tenant, release_in_path(call)).id;
  const auto body = sys::from_json<TagBody>(co_await call.json_body());
  if (!body.tag) sys::throw_wrong_shape("tag", "a string");
  call.note("tag", *body.tag);
  co_await call.services.templates.set_tag(call.tenant, id, *body.tag);
  co_return release_response(call, id);
}

Task<http::Response> untag_release(const Call& call) {
  const std::string id = call.services.templates.release(call.tenant, release_in_path(call)).id;
  co_await call.services.templates.remove_tag(call.tenant, id, call.parameters.find("tag")->second);
  co_return release_response(call, id);
}

Task<http::Response> prune_releases(const Call& call) {
  const auto body = sys::from_json_strictly<PruneTemplatesBody>(co_await call.json_body(), "body");
  const std::vector<model::Release> pruned =
      co_await call.services.templates.prune(call.tenant, body.dry_run);
  json::object answer{{"dry_run", body.dry_run}};
  json::array& releases = answer["releases"].emplace_array();
  for (const model::Release& release : pruned) releases.push_back(release_view(release, {}));
  co_return json_response(200, answer);
}

}  // namespace

std::string template_in_path(const Call& call) {
  return sys::to_lower(call.parameters.find("template_name")->second);
}

std::span<const Route> template_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/v1/templates", api_key, list_templates},
      {"GET", "/v1/templates/{template_name}", api_key, get_template},
      {"GET", "/admin/api/v1/templates", api_key, list_templates},
      {"POST", "/admin/api/v1/templates", api_key, create_template},
      {"GET", "/admin/api/v1/templates/{template_name}", api_key, get_template},
      {"PATCH", "/admin/api/v1/templates/{template_name}", api_key, update_template},
      {"DELETE", "/admin/api/v1/templates/{template_name}", api_key, delete_template},
      {"GET", "/admin/api/v1/templates/{template_name}/base-snapshot-policy", api_key,
       get_base_snapshot_policy},
      {"PATCH", "/admin/api/v1/templates/{template_name}/base-snapshot-policy", api_key,
       update_base_snapshot_policy},
      {"GET", "/admin/api/v1/template-releases", api_key, list_releases},
      {"POST", "/admin/api/v1/template-releases:prune", api_key, prune_releases},
      {"GET", "/admin/api/v1/template-releases/{release_id}", api_key, get_release},
      {"DELETE", "/admin/api/v1/template-releases/{release_id}", api_key, delete_release},
      {"PUT", "/admin/api/v1/template-releases/{release_id}/tag", api_key, tag_release},
      {"DELETE", "/admin/api/v1/template-releases/{release_id}/tags/{tag}", api_key, untag_release},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
