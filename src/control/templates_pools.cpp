// The part of `Templates` that keeps pool rules, and tells the node what they come to.

#include "control/commons.h"
#include "control/templates.h"
#include "model/limits.h"
#include "store/templates.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxPoolRules = 256;
constexpr std::int64_t kMostReady = 1024;

}  // namespace

Error Templates::in_pool(const model::PoolRule& rule) {
  return Error(ErrorKind::conflict, "the pool {} of {} uses it: remove that first", rule.id,
               rule.template_ref)
      .with("reason", "template_in_use");
}

// Empty while its tag names nothing.
std::optional<model::Shape> Templates::shape_of(const model::PoolRule& rule) const {
  try {
    const model::TemplateSource source = choose(rule.tenant, rule.template_ref);
    return model::Shape{source,
                        model::resolve_size(source.complete(rule.resources), commons_.settings.largest)};
  } catch (const Error&) {
    return std::nullopt;
  }
}

const model::PoolRule* Templates::pool_of(const model::Release& release) const {
  for (const auto& [id, rule] : shelf_of(release.tenant).pools) {
    if (shape_of(rule).value_or(model::Shape()).source.image == release.image) return &rule;
  }
  return nullptr;
}

void Templates::apply_pools() {
  std::vector<model::PoolTarget> targets;
  for (const auto& [tenant, shelf] : shelves_) {
    for (const auto& [id, rule] : shelf.pools) {
      const std::optional<model::Shape> shape = shape_of(rule);
      if (!shape || !rule.enabled) continue;
      targets.push_back(
          {*shape, static_cast<std::size_t>(rule.min_ready), static_cast<std::size_t>(rule.max_ready)});
    }
  }
  commons_.node.workshop().set_pool_targets(std::move(targets));
}

PoolStatus Templates::status_of(const model::PoolRule& rule) const {
  const std::optional<model::Shape> shape = shape_of(rule);
  if (!shape) return {rule};
  return {rule, shape->size, commons_.node.workshop().ready_in_pool(*shape)};
}

Task<PoolStatus> Templates::set_pool(model::PoolRule rule) {
  if (rule.min_ready < 0 || rule.min_ready > rule.max_ready || rule.max_ready > kMostReady) {
    throw Error(ErrorKind::invalid, "a pool has from 0 to {} VMs, and its least is no more than its most",
                kMostReady)
        .with("field", "min_ready_slots");
  }
  const auto guard = co_await locks_.lock(rule.tenant, after(kLockPatience));
  const model::Size size = model::resolve_size(
      choose(rule.tenant, rule.template_ref).complete(rule.resources), commons_.settings.largest);
  commons_.tenants.quotas().require_size(rule.tenant, size);
  const model::TemplateRef ref = model::parse_template_ref(rule.template_ref).value();
  rule.template_ref = model::built_in_named(ref.name).value_or(ref.name) +
                      (ref.digest.empty() ? ":" + ref.tag : "@" + ref.digest);
  rule.id = sys::make_id("pool_");
  const auto& rules = shelf_of(rule.tenant).pools;
  for (const auto& [id, other] : rules) {
    if (other.template_ref == rule.template_ref && status_of(other).size == size) rule.id = id;
  }
  if (!rules.contains(rule.id) && rules.size() >= kMaxPoolRules)
    throw Error(ErrorKind::quota_exceeded, "a tenant may have up to {} pools", kMaxPoolRules)
        .with("quota", "pools");
  store::Changes changes;
  store::put_pool_rule(changes, rule);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  shelves_[rule.tenant].pools[rule.id] = rule;
  apply_pools();
  co_return status_of(rule);
}

Task<> Templates::remove_pool(std::string tenant, std::string id) {
  const auto guard = co_await locks_.lock(tenant, after(kLockPatience));
  if (!shelf_of(tenant).pools.contains(id))
    throw Error(ErrorKind::not_found, "there is no pool {}", sys::quote(id)).with("resource", "pool");
  store::Changes changes;
  store::remove_pool_rule(changes, id);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  shelves_[tenant].pools.erase(id);
  apply_pools();
}

std::vector<PoolStatus> Templates::pools(const std::string& tenant) const {
  std::vector<PoolStatus> all;
  for (const auto& [id, rule] : shelf_of(tenant).pools) all.push_back(status_of(rule));
  return all;
}

}  // namespace paddock::control
