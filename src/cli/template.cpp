// The commands on templates, their builds and their pools.
#include <fmt/ranges.h>

#include "cli/build_job.h"
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "cli/private_server.h"
#include "cli/template_build.h"
#include "cli/template_import.h"
#include "model/limits.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr const char* kPoolsPath = "/admin/api/v1/warm-pools";

std::string release_path(const std::string& reference) {
  if (model::parse_template_ref(reference)) return "/admin/api/v1/template-releases/" + reference;
  throw Error(ErrorKind::invalid, "{} is not NAME, NAME:TAG or NAME@sha256:DIGEST", sys::quote(reference));
}

std::string template_or_release_path(const std::string& reference) {
  const bool is_release = reference.find_first_of(":@") != std::string::npos || sys::is_id(reference, "rel_");
  return is_release ? release_path(reference) : template_path(reference);
}

std::string tags_at(const json::value& object, std::string_view key) {
  return fmt::to_string(fmt::join(sys::from_json<std::vector<std::string>>(object.at(key)), ","));
}

// The digest is cut to what is enough for NAME@DIGEST.
std::vector<std::string> release_row(const json::value& release) {
  const json::value& size = release.at("artifact_size_bytes");
  return {text_at(release, "template_name"), tags_at(release, "tags"),
          text_at(release, "content_hash").substr(0, 19),
          size.is_null() ? "" : size_text(sys::from_json<std::uint64_t>(size)),
          size.is_null() ? "built in" : short_time(text_at(release, "built_at"))};
}

std::vector<std::vector<std::string>> release_heading() {
  return {{"NAME", "TAGS", "DIGEST", "SIZE", "BUILT"}};
}

Task<> carry_out(Context& context, ApiClient& api, const TemplateImport& options) {
  print(co_await import_image(context, api, options) + "\n");
}

Task<> carry_out(Context& context, ApiClient& api, const TemplateBuild& options) {
  print(co_await build_template(context, api, options) + "\n");
}

Task<> carry_out(Context& context, ApiClient& api, const TemplatePrepare& options) {
  if (!model::built_in_named(options.name)) {
    throw Error(ErrorKind::invalid, "{} is not a built-in template: those are {}", sys::quote(options.name),
                fmt::join(model::kBuiltInTemplates, ", "));
  }
  const json::object body{{"resources", resources_from(options.size)}};
  const std::string path = fmt::format("/admin/api/v1/system-templates/{}/builds", options.name);
  BuildJob job(context, api);
  print(co_await job.run(api.request("POST", path, body)) + "\n");
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplateList& options) {
  const json::array templates = co_await api.get_all("/v1/templates");
  if (options.json) co_return print_json(templates);
  std::vector<std::vector<std::string>> rows = release_heading();
  for (const json::value& each : templates) {
    const json::array& releases = each.at("variants").as_array();
    for (const json::value& release : releases) rows.push_back(release_row(release));
    if (releases.empty())
      rows.push_back(
          {text_at(each, "name"), "", "", "", each.at("built_in").as_bool() ? "on first use" : "never"});
  }
  print_table(rows);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplateInspect& options) {
  print_json(co_await api.get(template_or_release_path(options.reference)));
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplateTag& options) {
  const json::object body{{"tag", options.tag}};
  co_await api.send(api.request("PUT", release_path(options.reference) + "/tag", body));
}

Task<> delete_at(ApiClient& api, std::string path) {
  co_await api.send(api.request("DELETE", std::move(path)));
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplateUntag& options) {
  const Each untag = [&](const std::string& reference) {
    const std::optional<model::TemplateRef> ref = model::parse_template_ref(reference);
    if (!ref || reference != ref->name + ":" + ref->tag)
      throw Error(ErrorKind::invalid, "{} is not NAME:TAG", sys::quote(reference));
    return delete_at(api, release_path(reference) + "/tags/" + ref->tag);
  };
  co_await for_each_of(options.references, "tags were not removed", untag);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplateRemove& options) {
  const Each remove = [&](const std::string& reference) {
    return delete_at(api, template_or_release_path(reference));
  };
  co_await for_each_of(options.references, "were not deleted", remove);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const TemplatePrune& options) {
  const json::object body{{"dry_run", options.dry_run}};
  const json::value answer =
      co_await api.send(api.request("POST", "/admin/api/v1/template-releases:prune", body));
  const json::array& releases = answer.at("releases").as_array();
  if (options.json) co_return print_json(releases);
  std::vector<std::vector<std::string>> rows = release_heading();
  for (const json::value& release : releases) rows.push_back(release_row(release));
  if (!releases.empty()) print_table(rows);
  tell(fmt::format("{} {} release{} and the cache of builds", options.dry_run ? "would delete" : "deleted",
                   releases.size(), releases.size() == 1 ? "" : "s"));
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const BuildList& options) {
  const std::string path =
      options.name ? template_path(*options.name) + "/builds" : "/admin/api/v1/template-builds";
  const json::array builds = co_await api.get_all(path);
  if (options.json) co_return print_json(builds);
  std::vector<std::vector<std::string>> rows{{"ID", "TEMPLATE", "TAGS", "STATE", "STEP", "CREATED"}};
  for (const json::value& build : builds) {
    const std::string state = text_at(build, "state");
    rows.push_back({text_at(build, "job_id"), text_at(build, "template_name"), tags_at(build, "publish_tags"),
                    state, state == "succeeded" ? "" : text_at(build, "step"),
                    short_time(text_at(build, "created_at"))});
  }
  print_table(rows);
}

Task<> carry_out(Context& context, ApiClient& api, const BuildLogs& options) {
  json::value build = co_await find_job(api, options.job);
  BuildJob job(context, api);
  co_await job.print_log(std::move(build));
}

Task<> cancel_job(ApiClient& api, std::string id) {
  json::value build = co_await find_job(api, id);
  build = co_await api.send(api.request("POST", job_path(build) + ":cancel"));
  if (const std::string state = text_at(build, "state"); state != "canceled")
    throw Error(ErrorKind::conflict, "the build {} has {} already", id, state);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const BuildCancel& options) {
  const Each cancel = [&](const std::string& id) { return cancel_job(api, id); };
  co_await for_each_of(options.jobs, "builds were not canceled", cancel);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const PoolList& options) {
  const json::value page = co_await api.get(kPoolsPath);
  if (options.json) co_return print_json(page.at("data"));
  std::vector<std::vector<std::string>> rows{
      {"ID", "TEMPLATE", "CPUS", "MEMORY", "DISK", "MIN", "MAX", "READY"}};
  for (const json::value& pool : page.at("data").as_array()) {
    const auto number = [&](const char* key) { return json::serialize(pool.at(key)); };
    const auto size = [&](const char* key) {
      return size_text(sys::from_json<std::uint64_t>(pool.at(key)) * kMiB);
    };
    rows.push_back({text_at(pool, "id"), text_at(pool, "reference"), number("vcpu"), size("memory_mib"),
                    size("disk_mib"), number("min_ready_slots"), number("max_ready_slots"),
                    pool.at("enabled").as_bool() ? number("ready_slots") : "off"});
  }
  print_table(rows);
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const PoolSet& options) {
  json::object body = resources_from(options.size);
  body["template_name"] = options.reference;
  body["min_ready_slots"] = sys::to_json(options.least);
  body["max_ready_slots"] = sys::to_json(options.most);
  print(tame(text_at(co_await api.send(api.request("PUT", kPoolsPath, body)), "id")) + "\n");
}

Task<> carry_out(Context& /*context*/, ApiClient& api, const PoolRemove& options) {
  const Each remove = [&](const std::string& pool) {
    return delete_at(api, sys::is_id(pool, "pool_") ? fmt::format("{}/{}", kPoolsPath, pool)
                                                    : template_path(pool) + "/pool");
  };
  co_await for_each_of(options.pools, "pools were not removed", remove);
}

}  // namespace

Task<int> execute(Context& context, TemplateCommand options) {
  const auto* build = std::get_if<TemplateBuild>(&options);
  if (build != nullptr && build->detach) require_server(context.paths);  // A private one would end at once.
  const ServedWork work = [&](ApiClient& api) {
    return interruptibly(
        context, std::visit([&](const auto& chosen) { return carry_out(context, api, chosen); }, options));
  };
  co_return co_await with_any_server(context, PrivateServer::State::lasting, work);
}

}  // namespace paddock::cli
