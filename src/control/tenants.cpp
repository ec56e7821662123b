#include "control/tenants.h"

#include <fmt/ranges.h>

#include "control/builds.h"
#include "control/commons.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxTenants = 10'000;
constexpr Duration kDrainPatience = 3s;
constexpr std::size_t kPossessionsNamed = 5;

void validate_tenant_name(const std::string& name) {
  if (name.empty() || name.size() > 63 || !sys::is_word(name, "-_") || name != sys::to_lower(name) ||
      !sys::is_word(name.substr(0, 1), "")) {
    throw Error(
        ErrorKind::invalid,
        "a tenant's `name` must have 1 to 63 lower-case letters, digits, `-` and `_`, and begin with a "
        "letter or a digit")
        .with("field", "name");
  }
}

model::TenantLimits amended(const model::TenantLimits& limits, const json::object& changes) {
  json::value merged = sys::to_json(limits);
  for (const auto& change : changes) merged.as_object()[change.key()] = change.value();
  // A mistyped limit would be none.
  const auto result = sys::from_json_strictly<model::TenantLimits>(merged, "limits");
  boost::mp11::mp_for_each<sys::Members<model::TenantLimits>>([&](auto member) {
    // A quota may be nothing. With a rate of nothing, clients would be told to retry for ever.
    const std::string_view name = member.name;
    const std::int64_t least = name == "sandboxes" || name.ends_with("_mib") ? 0 : 1;
    const std::int64_t value = (result.*member.pointer).value_or(least);
    if (value >= least && value <= model::kLargestLimit) return;
    throw Error(ErrorKind::invalid, "`{}` must be from {} to {}, or null", name, least, model::kLargestLimit)
        .with("field", fmt::format("limits.{}", name));
  });
  return result;
}

void add_possessions(std::vector<std::string>& owned, std::string_view kind,
                     std::span<const std::string> names) {
  if (names.empty()) return;
  const std::size_t named = std::min(names.size(), kPossessionsNamed);
  owned.push_back(fmt::format("{} ({}{})", kind, fmt::join(names.first(named), ", "),
                              named < names.size() ? fmt::format(" and {} more", names.size() - named) : ""));
}

}  // namespace

Tenants::Tenants(Commons& commons)
    : commons_(commons),
      quotas_(commons),
      audit_(commons.loop, commons.store, commons.settings.expiry.logs) {}

Task<> Tenants::start() {
  const std::vector<model::Tenant> records = co_await store::all_tenants(commons_.store);
  for (const model::Tenant& record : records) remember(record);
  if (!accounts_.contains(model::kDefaultTenant)) {
    const model::Tenant first{.name = model::kDefaultTenant, .created_at = sys::now()};
    store::Changes changes;
    store::put_tenant(changes, first);
    co_await commons_.store.commit(std::move(changes), store::Durability::process);
    remember(first);
  }
  co_await audit_.start();
  quotas_.start();
}

Task<> Tenants::stop() {
  co_await quotas_.stop();
  co_await audit_.stop();
}

Task<model::Tenant> Tenants::create(std::string name, json::object limits) {
  validate_tenant_name(name);
  model::Tenant record{.name = name, .limits = amended(commons_.settings.new_tenants, limits)};
  const auto guard = co_await locks_.lock(name, after(kLockPatience));
  if (accounts_.contains(name)) throw Error(ErrorKind::conflict, "there is a tenant {} already", name);
  if (accounts_.size() >= kMaxTenants)
    throw Error(ErrorKind::quota_exceeded, "there are {} tenants already", kMaxTenants)
        .with("quota", "tenants");
  record.created_at = sys::now();
  co_await commit(record);
  co_return record;
}

Task<model::Tenant> Tenants::update(std::string name, json::object limits) {
  const auto guard = co_await locks_.lock(name, after(kLockPatience));
  model::Tenant record = get(name);
  record.limits = amended(record.limits, limits);
  co_await commit(record);
  co_return record;
}

Task<> Tenants::remove(std::string name, Keys& keys) {
  if (name == model::kDefaultTenant)
    throw Error(ErrorKind::conflict, "the tenant {} is the operator's, and cannot be deleted", name);
  const auto guard = co_await locks_.lock(name, after(kLockPatience));
  const std::shared_ptr<Throttle> throttle = find(name).throttle;
  co_await require_empty(name);

  // A request in progress may be about to make something.
  const auto closing = std::make_shared<bool>();
  accounts_.at(name).closing = closing;
  for (const Deadline deadline = after(kDrainPatience); throttle->requests() > 0;) {
    if (Clock::now() > deadline) {
      throw Error(ErrorKind::busy, "the tenant {} has {} requests in progress (revoke its keys first)", name,
                  throttle->requests());
    }
    co_await sys::sleep_until(after(20ms));
  }
  co_await require_empty(name);

  co_await commons_.node.workshop().remove_uploads(name);
  store::Changes changes;
  store::remove_tenant(changes, name);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  keys.forget_tenant(name);
  quotas_.forget_tenant(name);
  commons_.templates.forget_tenant(name);
  commons_.roster.forget_tenant(name);
  accounts_.erase(name);
}

Task<> Tenants::require_empty(const std::string& name) {
  std::vector<std::string> owned;
  add_possessions(owned, "sandboxes", commons_.roster.select(name, {}, {}, SIZE_MAX));
  const std::vector<std::string> snapshots = co_await store::snapshot_ids_of(commons_.store, name);
  add_possessions(owned, "snapshots", snapshots);
  const std::vector<std::string> secrets = co_await store::secret_names_of(commons_.store, name);
  add_possessions(owned, "secrets", secrets);
  const std::uint64_t volume_bytes = co_await volume_bytes_of(commons_.store, name);
  if (volume_bytes > 0) owned.push_back(fmt::format("volumes ({} MiB)", volume_bytes / kMiB));
  add_possessions(owned, "templates", commons_.templates.names(name));
  add_possessions(owned, "builds", commons_.builds.unfinished(name));
  if (owned.empty()) co_return;
  throw Error(ErrorKind::conflict, "the tenant {} still owns {}; delete those first, with a key of its own",
              name, fmt::join(owned, ", "))
      .with("reason", "tenant_not_empty");
}

std::vector<model::Tenant> Tenants::list() const {
  std::vector<model::Tenant> records;
  records.reserve(accounts_.size());
  for (const auto& [name, account] : accounts_) records.push_back(account.record);
  return records;
}

model::TenantLimits Tenants::limits_of(const std::string& tenant) const { return find(tenant).record.limits; }

Throttle::Ticket Tenants::admit(const Caller& caller, bool manages_keys) {
  const Account& account = find(caller.tenant);
  if (!account.closing.expired())
    throw Error(ErrorKind::busy, "the tenant {} is being deleted", caller.tenant);
  if (caller.role == model::Role::owner) return nullptr;
  return account.throttle->admit_request(manages_keys && caller.role == model::Role::admin);
}

Task<Quotas::Claim> Tenants::require_storage(const std::string& tenant, std::uint64_t more_bytes) {
  const Consumption amount{.volume_bytes = more_bytes};
  Quotas::Claim claim = co_await quotas_.claim(tenant, amount);
  // Whether it was recorded or not, it counts until the next recount.
  const std::shared_ptr<Ledger> ledger = commons_.roster.ledger_of(tenant).shared_from_this();
  co_return Quotas::Claim(ledger.get(), [ledger, more_bytes, claim = std::move(claim)](void*) mutable {
    claim.reset();
    ledger->set_volume_bytes(ledger->volume_bytes() + more_bytes);
  });
}

const Tenants::Account& Tenants::find(const std::string& name) const {
  const auto account = accounts_.find(name);
  if (account == accounts_.end())
    throw Error(ErrorKind::not_found, "there is no tenant {}", sys::quote(name)).with("resource", "tenant");
  return account->second;
}

void Tenants::remember(const model::Tenant& record) {
  Account& account = accounts_[record.name];
  account.record = record;
  if (!account.throttle) account.throttle = std::make_shared<Throttle>(record.name);
  account.throttle->set_limits(record.limits);
}

Task<> Tenants::commit(const model::Tenant& record) {
  store::Changes changes;
  store::put_tenant(changes, record);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  remember(record);
}

}  // namespace paddock::control
