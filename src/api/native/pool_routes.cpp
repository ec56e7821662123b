// SPACE has three ways to ask for warm VMs. Here each is a `model::PoolRule`.

#include "api/native/errors.h"
#include "api/native/template_routes.h"
#include "model/limits.h"

namespace paddock::api::native {
namespace {

struct PoolBody {
  std::optional<std::string> template_name;  // Any reference.
  std::optional<std::string> release_id;
  std::optional<std::int64_t> vcpu;
  std::optional<std::int64_t> memory_mib;
  std::optional<std::int64_t> disk_mib;
  std::optional<std::int64_t> target_ready_slots;
  std::optional<std::int64_t> min_ready_slots;
  std::optional<std::int64_t> max_ready_slots;
  bool enabled = true;
};
BOOST_DESCRIBE_STRUCT(PoolBody, (),
                      (template_name, release_id, vcpu, memory_mib, disk_mib, target_ready_slots,
                       min_ready_slots, max_ready_slots, enabled))

json::object pool_view(const control::PoolStatus& status) {
  const model::PoolRule& rule = status.rule;
  return {{"id", rule.id},
          {"template_name", model::parse_template_ref(rule.template_ref).value().name},
          {"reference", rule.template_ref},
          {"vcpu", status.size.cpus},
          {"memory_mib", status.size.memory_mib},
          {"disk_mib", status.size.disk_mib},
          {"target_ready_slots", rule.min_ready},
          {"min_ready_slots", rule.min_ready},
          {"max_ready_slots", rule.max_ready},
          {"ready_slots", status.ready},
          {"enabled", rule.enabled}};
}

// Those of the template in the path, if there is one.
std::vector<control::PoolStatus> pools_in_path(const Call& call) {
  std::vector<control::PoolStatus> pools = call.services.templates.pools(call.tenant);
  if (!call.parameters.contains("template_name")) return pools;
  const std::string name = call.services.templates.get(call.tenant, template_in_path(call)).record.name;
  std::erase_if(pools, [&](const control::PoolStatus& pool) {
    return model::parse_template_ref(pool.rule.template_ref).value().name != name;
  });
  return pools;
}

Task<http::Response> list_pools(const Call& call) {
  json::object answer{{"next_cursor", nullptr}};
  json::array& data = answer["data"].emplace_array();
  for (const control::PoolStatus& pool : pools_in_path(call)) data.push_back(pool_view(pool));
  co_return json_response(200, answer);
}

Task<http::Response> put_pool(const Call& call) {
  auto body = sys::from_json<PoolBody>(co_await call.json_body());
  if (call.parameters.contains("template_name")) {
    body.template_name = template_in_path(call);
  } else if (body.release_id) {
    const model::Release release = call.services.templates.release(call.tenant, *body.release_id);
    body.template_name = release.name + "@" + release.digest;
  }
  if (!body.template_name) sys::throw_wrong_shape("template_name", "a string, unless `release_id` is given");
  call.note("template_name", *body.template_name);
  const std::int64_t least =
      body.min_ready_slots.value_or(body.target_ready_slots.value_or(body.max_ready_slots ? 0 : 1));
  model::PoolRule rule{.tenant = call.tenant,
                       .template_ref = *body.template_name,
                       .resources = {body.vcpu, body.memory_mib, body.disk_mib},
                       .min_ready = least,
                       .max_ready = body.max_ready_slots.value_or(least),
                       .enabled = body.enabled};
  co_return json_response(200, pool_view(co_await call.services.templates.set_pool(std::move(rule))));
}

Task<http::Response> delete_pool(const Call& call) {
  co_await call.services.templates.remove_pool(call.tenant, call.parameters.find("pool_id")->second);
  co_return ok_response();
}

Task<http::Response> delete_pools_of_template(const Call& call) {
  const std::vector<control::PoolStatus> pools = pools_in_path(call);
  for (const control::PoolStatus& pool : pools)
    co_await call.services.templates.remove_pool(call.tenant, pool.rule.id);
  co_return ok_response();
}

}  // namespace

std::span<const Route> pool_routes() {
  using enum Credential;
  using enum model::Role;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/admin/api/v1/templates/{template_name}/pool", api_key, list_pools},
      {"POST", "/admin/api/v1/templates/{template_name}/pool", api_key, put_pool, admin},
      {"DELETE", "/admin/api/v1/templates/{template_name}/pool", api_key, delete_pools_of_template, admin},
      {"GET", "/admin/api/v1/warm-pools", api_key, list_pools},
      {"PUT", "/admin/api/v1/warm-pools", api_key, put_pool, admin},
      {"DELETE", "/admin/api/v1/warm-pools/{pool_id}", api_key, delete_pool, admin},
      {"GET", "/admin/api/v1/warm-pool-policies", api_key, list_pools},
      {"PUT", "/admin/api/v1/warm-pool-policies", api_key, put_pool, admin},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
