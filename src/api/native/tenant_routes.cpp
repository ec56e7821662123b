#include "api/native/tenant_routes.h"

#include "api/native/errors.h"
#include "api/native/idle_policy.h"
#include "api/native/views.h"
#include "api/paging.h"

namespace paddock::api::native {
namespace {

struct NewTenantBody {
  std::optional<std::string> name;
  json::value limits;
};
BOOST_DESCRIBE_STRUCT(NewTenantBody, (), (name, limits))

struct TenantChangeBody {
  json::value limits;
};
BOOST_DESCRIBE_STRUCT(TenantChangeBody, (), (limits))

struct NewKeyBody {
  std::optional<std::string> name;
  model::Role role = model::Role::member;
  std::optional<std::string> expires_in;
  std::optional<std::string> tenant;
};
BOOST_DESCRIBE_STRUCT(NewKeyBody, (), (name, role, expires_in, tenant))

json::object limits_in(const json::value& source) {
  if (!source.is_null() && !source.is_object()) sys::throw_wrong_shape("limits", "an object");
  return source.is_null() ? json::object() : source.get_object();
}

// Only an owner may name another tenant than its own. To the rest, that one is as good as missing.
model::Tenant chosen_tenant(const Call& call, const std::optional<std::string>& name) {
  if (name) call.note("tenant", *name);
  if (name && *name != call.tenant) call.caller.require(model::Role::owner);
  return call.services.tenants.get(name.value_or(call.tenant));
}

const std::string& tenant_in_path(const Call& call) { return call.parameters.find("tenant")->second; }

json::object tenant_view(const model::Tenant& tenant) {
  return {{"name", tenant.name},
          {"limits", sys::to_json(tenant.limits)},
          {"created_at", time_view(tenant.created_at)}};
}

Task<json::object> tenant_view_with_usage(const Call& call, std::string name) {
  json::object object = tenant_view(call.services.tenants.get(name));
  const control::Consumption used = co_await call.services.tenants.quotas().usage(name);
  object["usage"] = json::object{{"sandboxes", used.sandboxes},           {"memory_mib", used.memory_mib},
                                 {"storage_bytes", used.storage_bytes()}, {"disk_bytes", used.disk_bytes},
                                 {"saved_bytes", used.saved_bytes},       {"volume_bytes", used.volume_bytes},
                                 {"template_bytes", used.template_bytes}};
  co_return object;
}

json::object key_view(const model::ApiKey& key) {
  const char* const ended = key.revoked_at ? "revoked" : "expired";
  return {{"id", key.id},
          {"tenant", key.tenant},
          {"name", key.name},
          {"role", sys::name_of(key.role)},
          {"state", key.is_valid_at(sys::now()) ? "active" : ended},
          {"created_by", sys::to_json(key.created_by)},
          {"created_at", time_view(key.created_at)},
          {"expires_at", time_view(key.expires_at)},
          {"revoked_at", time_view(key.revoked_at)}};
}

Task<http::Response> create_tenant(const Call& call) {
  const auto body = sys::from_json_strictly<NewTenantBody>(co_await call.json_body(), "body");
  if (!body.name) sys::throw_wrong_shape("name", "a string");
  call.note("tenant", *body.name);
  const model::Tenant tenant = co_await call.services.tenants.create(*body.name, limits_in(body.limits));
  co_return json_response(201, tenant_view(tenant));
}

Task<http::Response> list_tenants(const Call& call) {
  const Paging paging(call, "tenants");
  json::array data;
  std::optional<std::string> next;
  for (const model::Tenant& tenant : call.services.tenants.list()) {
    if (tenant.name <= paging.position()) continue;
    if (data.size() == paging.limit()) co_return json_response(200, paging.page(std::move(data), next));
    data.push_back(tenant_view(tenant));
    next = tenant.name;
  }
  co_return json_response(200, paging.page(std::move(data), std::nullopt));
}

Task<http::Response> get_tenant(const Call& call) {
  const json::object tenant = co_await tenant_view_with_usage(call, tenant_in_path(call));
  co_return json_response(200, tenant);
}

Task<http::Response> get_own_tenant(const Call& call) {
  json::object tenant = co_await tenant_view_with_usage(call, call.tenant);
  const control::Caller& caller = call.caller;
  tenant["key"] =
      json::object{{"id", caller.key_id}, {"name", caller.key_name}, {"role", sys::name_of(caller.role)}};
  co_return json_response(200, tenant);
}

Task<http::Response> update_tenant(const Call& call) {
  const auto body = sys::from_json_strictly<TenantChangeBody>(co_await call.json_body(), "body");
  const model::Tenant tenant =
      co_await call.services.tenants.update(tenant_in_path(call), limits_in(body.limits));
  co_return json_response(200, tenant_view(tenant));
}

Task<http::Response> delete_tenant(const Call& call) {
  co_await call.services.tenants.remove(tenant_in_path(call), call.services.keys);
  co_return ok_response();
}

Task<http::Response> create_key(const Call& call) {
  // With a mistyped `expires_in`, it would last for ever.
  const auto body = sys::from_json_strictly<NewKeyBody>(co_await call.json_body(), "body");
  if (!body.name) sys::throw_wrong_shape("name", "a string");
  control::KeyRequest request{
      .tenant = chosen_tenant(call, body.tenant).name, .name = *body.name, .role = body.role};
  if (body.expires_in) request.life = parse_duration_field(*body.expires_in, "expires_in") * 1ms;
  const control::IssuedKey issued = co_await call.services.keys.create(call.caller, std::move(request));
  call.note("key_id", issued.record.id);

  json::object key = key_view(issued.record);
  key["key"] = issued.key;
  http::Response response = json_response(201, key);
  response.headers.add("cache-control", "no-store");
  co_return response;
}

Task<http::Response> list_keys(const Call& call) {
  const std::string tenant = chosen_tenant(call, call.query("tenant")).name;
  const Paging paging(call, "keys of " + tenant);
  const auto after = sys::decode<store::Position>(paging.position().value_or("{}"));
  json::array data;
  store::Position last;
  for (const model::ApiKey& key : call.services.keys.list(tenant)) {
    const Time created_at = key.created_at.value_or(Time());
    if (std::tie(created_at, key.id) >= std::tie(after.created_at, after.id)) continue;
    if (data.size() == paging.limit())
      co_return json_response(200, paging.page(std::move(data), sys::encode(last)));
    data.push_back(key_view(key));
    last = {created_at, key.id};
  }
  co_return json_response(200, paging.page(std::move(data), std::nullopt));
}

Task<http::Response> revoke_key(const Call& call) {
  std::string id = call.parameters.find("key_id")->second;
  if (id.starts_with("e2b_"))
    throw Error(ErrorKind::invalid, "that is a key, and this takes a key's id (`paddock key ls` lists them)");
  if (id != control::kOperatorKeyId) id = call.id("key_id", "key_");
  const model::ApiKey key = co_await call.services.keys.revoke(call.caller, id);
  call.note("tenant", key.tenant);
  co_return json_response(200, key_view(key));
}

Task<http::Response> list_audit_entries(const Call& call) {
  store::AuditQuery query{.tenant = call.query("tenant"),
                          .key_id = call.query("key_id"),
                          .request_id = call.query("request_id"),
                          .target = call.query("target"),
                          .only_refused = call.query_flag("refused").value_or(false)};
  const std::optional<std::string> since = call.query("since");
  const Paging paging(call, "audit " + sys::encode(std::vector{query.tenant, query.key_id, query.request_id,
                                                               query.target, call.query("refused"), since}));
  if (since) {
    const std::int64_t age_ms = parse_duration_field(*since, "since");
    query.since = sys::now() - std::min<std::chrono::milliseconds>(age_ms * 1ms, std::chrono::years(50));
  }
  // An owner reads every trail, also those of deleted tenants, whose names others may have got since.
  if (call.caller.role != model::Role::owner) {
    const model::Tenant own = chosen_tenant(call, query.tenant);
    query.tenant = own.name;
    query.since = std::max(query.since, own.created_at);
  }
  if (paging.position()) query.before = sys::decode<std::int64_t>(*paging.position());

  const control::AuditPage page =
      co_await call.services.tenants.audit().read(std::move(query), paging.limit());
  json::array data;
  for (const model::AuditEntry& entry : page.entries) {
    json::object object = sys::to_json(entry).as_object();
    object["at"] = time_view(entry.at);
    data.push_back(std::move(object));
  }
  std::optional<std::string> next;
  if (page.next_before) next = std::to_string(*page.next_before);
  co_return json_response(200, paging.page(std::move(data), next));
}

}  // namespace

std::span<const Route> tenant_routes() {
  using enum Credential;
  using enum model::Role;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/v1/tenant", api_key, get_own_tenant},
      {"POST", "/v1/tenants", api_key, create_tenant, owner},
      {"GET", "/v1/tenants", api_key, list_tenants, owner},
      {"GET", "/v1/tenants/{tenant}", api_key, get_tenant, owner},
      {"PATCH", "/v1/tenants/{tenant}", api_key, update_tenant, owner},
      {"DELETE", "/v1/tenants/{tenant}", api_key, delete_tenant, owner},
      {"POST", "/v1/keys", api_key, create_key, admin},
      {"GET", "/v1/keys", api_key, list_keys, admin},
      {"DELETE", "/v1/keys/{key_id}", api_key, revoke_key, admin},
      {"GET", "/v1/audit", api_key, list_audit_entries, admin},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
