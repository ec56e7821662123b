// The commands on tenants, their keys and their audit trails.

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

std::string tenant_path(const std::string& name) {
  if (!name.empty() && sys::is_word(name, "-_")) return "/v1/tenants/" + name;
  throw Error(ErrorKind::invalid, "{} is not a tenant's name (`paddock tenant ls` lists them)",
              sys::quote(name));
}

std::string limit_text(const json::value& tenant, std::string_view name) {
  const auto limit = tenant.at("limits").at(name);
  if (limit.is_null()) return "none";
  return name.ends_with("_mib") ? size_text(sys::from_json<std::uint64_t>(limit) * kMiB)
                                : json::serialize(limit);
}

void print_tenants(const json::array& tenants) {
  std::vector<std::vector<std::string>> rows{
      {"NAME", "SANDBOXES", "MEMORY", "STORAGE", "RATE", "REQUESTS", "STARTS", "CREATED"}};
  for (const json::value& tenant : tenants) {
    std::vector<std::string>& row = rows.emplace_back(1, text_at(tenant, "name"));
    for (const char* limit : {"sandboxes", "memory_mib", "storage_mib", "requests_per_second",
                              "concurrent_requests", "concurrent_starts"})
      row.push_back(limit_text(tenant, limit));
    row.push_back(short_time(text_at(tenant, "created_at")));
  }
  print_table(rows);
}

Task<> manage(ApiClient& api, const TenantCreate& options) {
  const json::object body{{"name", options.name}, {"limits", sys::to_json(options.limits)}};
  const json::value tenant = co_await api.send(api.request("POST", "/v1/tenants", body));
  if (options.json) co_return print_json(tenant);
  tell(fmt::format("next, make its first key: paddock key create NAME --tenant {} --role admin",
                   options.name));
}

Task<> manage(ApiClient& api, const TenantUpdate& options) {
  if (options.limits.empty()) throw Error(ErrorKind::invalid, "name a limit to change, as in --memory 16G");
  const json::object body{{"limits", sys::to_json(options.limits)}};
  const json::value tenant = co_await api.send(api.request("PATCH", tenant_path(options.name), body));
  if (options.json) print_json(tenant);
}

Task<> manage(ApiClient& api, const TenantList& options) {
  const json::array tenants = co_await api.get_all("/v1/tenants");
  if (options.json) co_return print_json(tenants);
  print_tenants(tenants);
}

Task<> manage(ApiClient& api, const TenantShow& options) {
  json::value tenant = co_await api.get("/v1/tenant");
  if (options.name && options.name != text_at(tenant, "name"))
    tenant = co_await api.get(tenant_path(*options.name));
  if (options.json) co_return print_json(tenant);

  const auto used = [&](const char* name) {
    return sys::from_json<std::uint64_t>(tenant.at("usage").at(name));
  };
  std::string heading = "Tenant " + tame(text_at(tenant, "name"));
  if (const json::value* key = tenant.as_object().if_contains("key"))
    heading +=
        fmt::format(", as {} with the key {}", tame(text_at(*key, "role")), tame(text_at(*key, "name")));
  print(heading + "\n\n");
  print_table({{"RESOURCE", "USED", "LIMIT"},
               {"sandboxes", std::to_string(used("sandboxes")), limit_text(tenant, "sandboxes")},
               {"memory", size_text(used("memory_mib") * kMiB), limit_text(tenant, "memory_mib")},
               {"storage", size_text(used("storage_bytes")), limit_text(tenant, "storage_mib")},
               {"  disks", size_text(used("disk_bytes")), ""},
               {"  saved", size_text(used("saved_bytes")), ""},
               {"  volumes", size_text(used("volume_bytes")), ""},
               {"  templates", size_text(used("template_bytes")), ""},
               {"requests a second", "", limit_text(tenant, "requests_per_second")},
               {"requests at once", "", limit_text(tenant, "concurrent_requests")},
               {"starts at once", "", limit_text(tenant, "concurrent_starts")}});
}

Task<> delete_tenant(ApiClient& api, std::string name) {
  co_await api.send(api.request("DELETE", tenant_path(name)));
}

Task<> manage(ApiClient& api, const TenantRemove& options) {
  const Each remove = [&](const std::string& name) { return delete_tenant(api, name); };
  co_await for_each_of(options.names, "tenants were not deleted", remove);
}

Task<> manage(ApiClient& api, const KeyCreate& options) {
  const json::object body{{"name", options.name},
                          {"role", options.role},
                          {"tenant", sys::to_json(options.tenant)},
                          {"expires_in", sys::to_json(options.expires_in)}};
  const json::value key = co_await api.send(api.request("POST", "/v1/keys", body));
  if (options.json) co_return print_json(key);
  print(text_at(key, "key") + "\n");
  tell(fmt::format("the key is shown only this once; its id is {}", text_at(key, "id")));
}

Task<> manage(ApiClient& api, const KeyList& options) {
  const std::string path =
      options.tenant ? "/v1/keys?tenant=" + http::encode_for_url(*options.tenant) : "/v1/keys";
  const json::array keys = co_await api.get_all(path);
  if (options.json) co_return print_json(keys);
  std::vector<std::vector<std::string>> rows{{"ID", "ROLE", "STATE", "CREATED", "EXPIRES", "NAME"}};
  for (const json::value& key : keys) {
    const auto time = [&](const char* name) {
      return key.at(name).is_null() ? "" : short_time(text_at(key, name));
    };
    rows.push_back({text_at(key, "id"), text_at(key, "role"), text_at(key, "state"), time("created_at"),
                    time("expires_at"), text_at(key, "name")});
  }
  print_table(rows);
}

Task<> revoke_key(ApiClient& api, std::string id) {
  // It is not repeated, since it may be the key itself.
  if (!sys::is_id(id, "key_") && id != "operator")
    throw Error(ErrorKind::invalid, "a key's id is \"key_\" and a UUID (`paddock key ls` lists them)");
  co_await api.send(api.request("DELETE", "/v1/keys/" + id));
}

Task<> manage(ApiClient& api, const KeyRevoke& options) {
  const Each revoke = [&](const std::string& id) { return revoke_key(api, id); };
  co_await for_each_of(options.ids, "keys were not revoked", revoke);
}

void print_audit(const json::array& entries) {
  std::vector<std::vector<std::string>> rows{{"TIME", "TENANT", "KEY", "STATUS", "REQUEST", "TARGETS"}};
  for (const json::value& entry : entries) {
    std::string status = json::serialize(entry.at("status"));
    if (entry.at("count") != 1) status += " x" + json::serialize(entry.at("count"));
    std::string targets;
    for (const auto& [name, value] : sys::from_json<std::map<std::string, std::string>>(entry.at("targets")))
      targets += fmt::format("{}{}={}", targets.empty() ? "" : " ", name, value);
    rows.push_back({short_time(text_at(entry, "at")), text_at(entry, "tenant"), text_at(entry, "key_name"),
                    status, text_at(entry, "method") + " " + text_at(entry, "route"), targets});
  }
  print_table(rows);
}

Task<> manage(ApiClient& api, const AuditList& options) {
  std::string filters = fmt::format("refused={}", options.refused);
  for (const auto& [name, value] :
       {std::pair{"tenant", options.tenant}, std::pair{"key_id", options.key_id},
        std::pair{"target", options.target}, std::pair{"request_id", options.request_id},
        std::pair{"since", options.since}}) {
    if (value) filters += fmt::format("&{}={}", name, http::encode_for_url(*value));
  }
  json::array entries;
  for (std::string cursor; entries.size() < options.limit;) {
    const std::string path = fmt::format("/v1/audit?{}&limit={}{}{}", filters,
                                         std::min<std::size_t>(options.limit - entries.size(), 1000),
                                         cursor.empty() ? "" : "&cursor=", cursor);
    const json::value page = co_await api.get(path);
    for (const json::value& entry : page.at("data").as_array()) entries.push_back(entry);
    cursor = text_at(page, "next_cursor");
    if (cursor.empty()) break;
  }
  if (options.json) co_return print_json(entries);
  print_audit(entries);
}

}  // namespace

Task<int> execute(Context& context, TenantCommand options) {
  ApiClient api(context.loop, require_server(context.paths));
  Task<> work = std::visit([&](const auto& chosen) { return manage(api, chosen); }, options);
  co_return co_await interruptibly(context, std::move(work));
}

}  // namespace paddock::cli
