#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/guest_routes.h"
#include "api/native/network_policy.h"
#include "api/native/template_routes.h"
#include "api/native/views.h"
#include "http/sse.h"

namespace paddock::api::native {
namespace {

constexpr std::size_t kLinesInPage = 1000;

struct BuildBody {
  json::value recipe;
  std::vector<std::string> publish_tags{"latest"};
  model::Resources resources;
  json::value network_policy;
  bool force = false;
};
BOOST_DESCRIBE_STRUCT(BuildBody, (), (recipe, publish_tags, resources, network_policy, force))

json::object build_view(const model::Build& build) {
  json::value error;
  if (build.problem) error = build.problem->message;
  return {{"job_id", build.id},
          {"template_name", build.name},
          {"state", sys::name_of(build.state)},
          {"publish_tags", sys::to_json(build.tags)},
          {"step", build.step},
          {"progress_message", build.progress},
          {"error", error},
          {"release_id", sys::to_json(build.release_id)},
          {"content_hash", sys::to_json(build.digest)},
          {"cached_steps", build.cached_steps},
          {"vms_started", build.vms_started},
          {"created_at", time_view(build.created_at)},
          {"completed_at", time_view(build.completed_at)}};
}

json::object line_view(const model::BuildLine& line) {
  json::object object = sys::to_json(line).as_object();
  object["at"] = time_view(line.at);
  return object;
}

Task<model::Build> build_in_path(const Call& call) {
  model::Build build = co_await call.services.builds.get(call.tenant, call.parameters.find("job_id")->second);
  const std::string name = template_in_path(call);
  if (build.name == model::built_in_named(name).value_or(name)) co_return build;
  throw Error(ErrorKind::not_found, "the build {} is of {}", build.id, build.name).with("resource", "build");
}

Task<http::Response> start_build(const Call& call) {
  const std::string name = template_in_path(call);
  control::validate_template_name(name);
  // Strictly, or a mistyped `network_policy` would leave it the whole internet.
  const auto body = sys::from_json_strictly<BuildBody>(co_await call.json_body(), "body");
  model::BuildRequest request{
      model::parse_recipe(body.recipe), body.publish_tags, body.resources, {}, body.force};
  if (!body.network_policy.is_null()) request.network = parse_network_policy(body.network_policy);
  const model::Build build = co_await call.services.builds.submit(call.tenant, name, std::move(request));
  co_return json_response(202, build_view(build));
}

Task<http::Response> prepare_built_in(const Call& call) {
  const std::string name = template_in_path(call);
  if (!model::built_in_named(name))
    throw Error(ErrorKind::not_found, "there is no built-in template {}", sys::quote(name))
        .with("resource", "template");
  const auto body = sys::from_json<BuildBody>(co_await optional_json_body(call));
  model::BuildRequest request{.resources = body.resources};
  const model::Build build = co_await call.services.builds.submit(call.tenant, name, std::move(request));
  co_return json_response(202, build_view(build));
}

Task<http::Response> list_builds(const Call& call) {
  std::optional<std::string> name;
  if (call.parameters.contains("template_name")) name = template_in_path(call);
  const Paging paging(call, "builds of " + name.value_or("all"));
  std::vector<model::Build> builds = co_await call.services.builds.list(
      call.tenant, name, paging.position().value_or(""), paging.limit() + 1);
  if (builds.empty() && name && !paging.position()) call.services.templates.get(call.tenant, *name);
  std::optional<std::string> next;
  if (builds.size() > paging.limit()) {
    builds.pop_back();
    next = builds.back().id;
  }
  json::array data;
  for (const model::Build& build : builds) data.push_back(build_view(build));
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> get_build(const Call& call) {
  co_return json_response(200, build_view(co_await build_in_path(call)));
}

Task<http::Response> find_build(const Call& call) {
  const model::Build build =
      co_await call.services.builds.get(call.tenant, call.parameters.find("job_id")->second);
  co_return json_response(200, build_view(build));
}

Task<http::Response> cancel_build(const Call& call) {
  const model::Build build = co_await build_in_path(call);
  co_return json_response(200, build_view(co_await call.services.builds.cancel(call.tenant, build.id)));
}

Task<> write_build_log(control::Builds& builds, model::Build build, std::size_t offset,
                       const http::BodyWriter& write) {
  for (std::string shown;;) {
    const control::BuildLogPage page =
        co_await builds.read_log(build.tenant, build.id, offset, kLinesInPage, after(kKeepAliveInterval));
    std::string text;
    for (const model::BuildLine& line : page.lines)
      text += http::sse_event("line", json::serialize(line_view(line)), ++offset);
    const std::string state = json::serialize(build_view(page.build));
    if (page.is_last) text += http::sse_event("end", state, std::nullopt);
    if (!page.build.completed_at && std::exchange(shown, state) != state)
      text += http::sse_event("build", state, std::nullopt);
    if (text.empty()) text = http::sse_comment("keep-alive");
    co_await write(text);
    if (page.is_last) co_return;
  }
}

Task<http::Response> stream_build_log(const Call& call) {
  const model::Build build = co_await build_in_path(call);
  http::Response response = event_stream_response();
  response.stream = [&builds = call.services.builds, build,
                     offset = last_event_id(call.request)](const http::BodyWriter& write) {
    return write_build_log(builds, build, offset, write);
  };
  co_return response;
}

const std::string& upload_in_path(const Call& call) { return call.parameters.find("upload_key")->second; }

Task<http::Response> put_upload(const Call& call) {
  co_await call.services.builds.put_upload(call.tenant, upload_in_path(call), call.request.read_some);
  co_return json_response(200, json::object{{"present", true}});
}

Task<http::Response> get_upload(const Call& call) {
  const bool is_present = co_await call.services.builds.has_upload(call.tenant, upload_in_path(call));
  if (!is_present) throw Error(ErrorKind::not_found, "there is no such upload").with("resource", "upload");
  co_return json_response(200, json::object{{"present", true}});
}

}  // namespace

std::span<const Route> build_routes() {
  using enum Credential;
  using enum model::Role;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/admin/api/v1/templates/{template_name}/builds", api_key, start_build},
      {"GET", "/admin/api/v1/templates/{template_name}/builds", api_key, list_builds, member},
      {"GET", "/admin/api/v1/templates/{template_name}/builds/{job_id}", api_key, get_build, member},
      {"POST", "/admin/api/v1/templates/{template_name}/builds/{job_id}:cancel", api_key, cancel_build},
      {"GET", "/admin/api/v1/templates/{template_name}/builds/{job_id}/logs", api_key, stream_build_log,
       member},
      {"POST", "/admin/api/v1/system-templates/{template_name}/builds", api_key, prepare_built_in},
      {"GET", "/admin/api/v1/template-builds", api_key, list_builds, member},
      {"GET", "/admin/api/v1/template-builds/{job_id}", api_key, find_build, member},
      {"PUT", "/admin/api/v1/template-uploads/{upload_key}", api_key, put_upload},
      {"GET", "/admin/api/v1/template-uploads/{upload_key}", api_key, get_upload, member},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
