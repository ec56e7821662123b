#include "api/e2b/routes.h"
#include "api/e2b/snapshot_names.h"
#include "api/e2b/template_names.h"
#include "api/e2b/template_views.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::size_t kBuildsAtOnce = 1000;

struct TagsBody {
  std::string target;  // To assign them.
  std::string name;    // To remove them.
  std::vector<std::string> tags;
};
BOOST_DESCRIBE_STRUCT(TagsBody, (), (target, name, tags))

control::TemplateStatus status_in_path(const Call& call) {
  return call.services.templates.get(call.tenant, template_in_path(call).name);
}

Task<std::vector<model::Build>> recent_builds(const Call& call, std::optional<std::string> name) {
  return call.services.builds.list(call.tenant, std::move(name), "", kBuildsAtOnce);
}

Task<json::array> template_views(const Call& call, std::vector<std::string> names) {
  const std::vector<model::Build> builds = co_await recent_builds(call, std::nullopt);
  json::array views;
  for (const std::string& name : names) {
    if (call.services.templates.has(call.tenant, name))
      views.push_back(template_view(call.services.templates.get(call.tenant, name), builds));
  }
  co_return views;
}

Task<http::Response> list_all_templates(const Call& call) {
  json::array views = co_await template_views(call, call.services.templates.names(call.tenant));
  co_return json_response(200, json::value(std::move(views)));
}

Task<http::Response> list_default_templates(const Call& call) {
  std::vector<std::string> names(model::kBuiltInTemplates.begin(), model::kBuiltInTemplates.end());
  json::array views = co_await template_views(call, std::move(names));
  co_return json_response(200, json::value(std::move(views)));
}

Task<http::Response> list_templates(const Call& call) {
  const Paging paging = paging_of(call, "templates");
  std::vector<std::string> names = call.services.templates.names(call.tenant);
  names.erase(names.begin(), std::ranges::upper_bound(names, paging.position().value_or("")));
  std::optional<std::string> next;
  if (names.size() > paging.limit()) {
    names.resize(paging.limit());
    next = names.back();
  }
  json::array views = co_await template_views(call, std::move(names));
  co_return page_response(paging, std::move(views), next);
}

Task<json::object> view_in_path(const Call& call) {
  const control::TemplateStatus status = status_in_path(call);
  const std::vector<model::Build> builds = co_await recent_builds(call, status.record.name);
  co_return template_view(status, builds);
}

Task<http::Response> get_template(const Call& call) {
  co_return json_response(200, co_await view_in_path(call));
}

// True if the query has no such list, or one of its items is among `values`.
bool passes_filter(const Call& call, const std::string& name, const json::array& values) {
  const std::optional<std::string> wanted = call.query(name);
  return !wanted || std::ranges::any_of(sys::split(*wanted, ','), [&](std::string_view item) {
    return std::ranges::count(values, json::value(item)) > 0;
  });
}

Task<http::Response> list_builds_in_path(const Call& call, std::optional<json::object> inside) {
  const model::Template record = status_in_path(call).record;
  const Paging paging = paging_of(call, "builds of " + record.name);
  json::array views;
  std::optional<std::string> next;
  std::string last_shown;
  for (std::string last_read = paging.position().value_or(""); !next;) {
    const std::vector<model::Build> builds =
        co_await call.services.builds.list(call.tenant, record.name, last_read, kBuildsAtOnce);
    for (const model::Build& build : builds) {
      json::object view = build_view(build, record);
      if (!is_build_of(build, record) || !passes_filter(call, "tags", view["tags"].as_array()) ||
          !passes_filter(call, "statuses", json::array(1, view["status"])))
        continue;
      if (views.size() == paging.limit()) next = last_shown;
      if (next) break;
      views.push_back(std::move(view));
      last_shown = build.id;
    }
    if (builds.size() < kBuildsAtOnce) break;
    last_read = builds.back().id;
  }
  http::Response response = page_response(paging, views, next);
  if (inside) {
    (*inside)["builds"] = std::move(views);
    response.body = json::serialize(*inside);
  }
  co_return response;
}

Task<http::Response> list_template_builds(const Call& call) {
  return list_builds_in_path(call, std::nullopt);
}

Task<http::Response> get_template_with_builds(const Call& call) {
  json::object view = co_await view_in_path(call);
  co_return co_await list_builds_in_path(call, std::move(view));
}

Task<http::Response> find_alias(const Call& call) {
  const TemplateName named = template_in_path(call);
  const std::string& text = call.parameters.find("template_id")->second;
  if (!call.services.templates.has(call.tenant, named.name)) {
    const std::optional<model::Snapshot> snapshot = co_await find_snapshot_named(call, text);
    if (snapshot) co_return json_response(200, json::object{{"templateID", text}, {"public", false}});
  }
  const model::Template record = status_in_path(call).record;
  if (named.tag) call.services.templates.choose(call.tenant, named.reference());
  co_return json_response(200, json::object{{"templateID", record.name}, {"public", record.tenant.empty()}});
}

Task<http::Response> change_template(const Call& call) {
  const json::object body = co_await read_object(call);
  const std::string name = status_in_path(call).record.name;
  control::validate_template_name(name);
  bool is_public = false;
  if (const json::value* given = body.if_contains("public")) sys::read_json(*given, is_public, "public");
  if (is_public) {
    throw Error(ErrorKind::invalid,
                "this server does not publish templates: {} is for every key of the tenant {}, and another "
                "tenant builds its own",
                name, call.tenant);
  }
  co_return json_response(200, json::object{{"names", json::array{name}}});
}

Task<http::Response> delete_template(const Call& call) {
  const TemplateName named = template_in_path(call);
  const std::string& text = call.parameters.find("template_id")->second;
  if (!call.services.templates.has(call.tenant, named.name)) {
    const bool was_snapshot = co_await remove_snapshots_named(call, text);
    if (was_snapshot) co_return no_content();
    throw Error(ErrorKind::not_found, "there is no template or snapshot {}", sys::quote(text));
  }
  if (named.tag) {
    throw Error(ErrorKind::invalid, "this deletes {} with all its tags, so name it without one", named.name);
  }
  control::validate_template_name(named.name);
  // Or they would make it again.
  const std::vector<model::Build> builds = co_await recent_builds(call, named.name);
  for (const model::Build& build : builds) {
    if (!build.completed_at) co_await call.services.builds.cancel(call.tenant, build.id);
  }
  co_await call.services.templates.remove(call.tenant, named.name);
  co_return no_content();
}

Task<TagsBody> read_tags_body(const Call& call) {
  TagsBody body = co_await read_as<TagsBody>(call);
  if (body.tags.empty()) throw Error(ErrorKind::invalid, "`tags` must name at least one");
  co_return body;
}

Task<http::Response> assign_tags(const Call& call) {
  const TagsBody body = co_await read_tags_body(call);
  const TemplateName target = TemplateName::parse(body.target);
  call.note("template_id", target.name.substr(0, 128));
  const std::string build_id = co_await call.services.templates.copy_tag(
      call.tenant, target.name, target.tag.value_or(kLatestTag), our_tags(body.tags));
  co_return json_response(
      201, json::object{{"buildID", their_build_id(build_id)}, {"tags", sys::to_json(body.tags)}});
}

Task<http::Response> remove_tags(const Call& call) {
  const TagsBody body = co_await read_tags_body(call);
  const TemplateName named = TemplateName::parse(body.name);
  call.note("template_id", named.name.substr(0, 128));
  if (named.tag) throw Error(ErrorKind::invalid, "`name` takes no tag: give that in `tags`");
  const std::vector<std::string> tags = our_tags(body.tags);
  if (std::ranges::count(tags, kLatestTag) > 0)
    throw Error(ErrorKind::invalid, "the tag `default`, also called `latest`, cannot be removed");
  co_await call.services.templates.remove_tags(call.tenant, named.name, tags);
  co_return no_content();
}

Task<http::Response> list_tags(const Call& call) {
  const model::Template record = status_in_path(call).record;
  json::array views;
  for (const auto& [tag, tagging] : record.taggings) {
    views.push_back(json::object{{"tag", their_tag(tag)},
                                 {"buildID", their_build_id(tagging.build_id)},
                                 {"createdAt", sys::to_rfc3339(tagging.at)}});
  }
  co_return json_response(200, json::value(std::move(views)));
}

}  // namespace

std::span<const Route> template_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/templates", api_key, list_all_templates},
      {"GET", "/v2/templates", api_key, list_templates},
      {"GET", "/default-templates", api_key, list_default_templates},
      {"GET", "/templates/aliases/{template_id}", api_key, find_alias},
      {"POST", "/templates/tags", api_key, assign_tags},
      {"DELETE", "/templates/tags", api_key, remove_tags},
      {"GET", "/templates/{template_id}", api_key, get_template_with_builds},
      {"GET", "/v2/templates/{template_id}", api_key, get_template},
      {"PATCH", "/templates/{template_id}", api_key, change_template},
      {"PATCH", "/v2/templates/{template_id}", api_key, change_template},
      {"DELETE", "/templates/{template_id}", api_key, delete_template},
      {"GET", "/templates/{template_id}/builds", api_key, list_template_builds},
      {"GET", "/templates/{template_id}/tags", api_key, list_tags},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
