#include "control/quotas.h"

#include "control/commons.h"
#include "control/templates.h"
#include "store/tenants.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

constexpr Duration kDiskMeasureLife = 3s;
constexpr Duration kRecountPatience = 2min;

std::uint64_t mib_of(std::uint64_t bytes) { return bytes / kMiB + (bytes % kMiB != 0 ? 1 : 0); }

}  // namespace

Quotas::Quotas(Commons& commons) : commons_(commons), tasks_(commons.loop) {}

void Quotas::start() { tasks_.spawn(measure_periodically()); }

std::optional<Error> Quotas::excess(const std::string& tenant, const Consumption& amount) const {
  const model::TenantLimits limits = commons_.tenants.limits_of(tenant);
  const Consumption& used = commons_.roster.ledger_of(tenant).total();
  const auto exceeds = [](const std::optional<std::int64_t>& limit, std::uint64_t unit, std::uint64_t in_use,
                          std::uint64_t more) {
    if (!limit || more == 0) return false;
    const std::uint64_t allowed = static_cast<std::uint64_t>(*limit) * unit;
    return more > allowed - std::min(allowed, in_use);
  };

  if (exceeds(limits.sandboxes, 1, used.sandboxes, amount.sandboxes)) {
    return Error(ErrorKind::quota_exceeded,
                 "the tenant {} may have {} sandboxes; it has {}, and this needs {} more (delete some)",
                 tenant, *limits.sandboxes, used.sandboxes, amount.sandboxes)
        .with("quota", "sandboxes");
  }
  if (exceeds(limits.memory_mib, 1, used.memory_mib, amount.memory_mib)) {
    return Error(
               ErrorKind::quota_exceeded,
               "the tenant {} may use {} MiB of memory; it uses {}, and this needs {} more (suspend, stop or "
               "delete a sandbox)",
               tenant, *limits.memory_mib, used.memory_mib, amount.memory_mib)
        .with("quota", "memory_mib");
  }
  if (exceeds(limits.storage_mib, kMiB, used.storage_bytes(), amount.storage_bytes())) {
    return Error(ErrorKind::quota_exceeded,
                 "the tenant {} may use {} MiB of storage; it uses {}, and this needs at least {} more "
                 "(delete a "
                 "sandbox, a snapshot, a volume or a template)",
                 tenant, *limits.storage_mib, mib_of(used.storage_bytes()), mib_of(amount.storage_bytes()))
        .with("quota", "storage_mib");
  }
  return std::nullopt;
}

Task<Quotas::Claim> Quotas::claim(const std::string& tenant, Consumption amount) {
  std::optional<Error> refusal = excess(tenant, amount);
  const bool is_unknown = commons_.tenants.limits_of(tenant).storage_mib && !counted_.contains(tenant);
  if (refusal ? refusal->detail("quota") == "storage_mib" : is_unknown) {
    co_await usage(tenant);
    refusal = excess(tenant, amount);
  }
  if (refusal) throw Error(*refusal);
  co_return commons_.roster.ledger_of(tenant).claim(amount);
}

Quotas::Claim Quotas::claim_memory(const model::Sandbox& sandbox, std::uint64_t memory_mib) {
  Ledger& ledger = commons_.roster.ledger_of(sandbox.tenant);
  const Consumption more{.memory_mib = memory_mib - std::min(memory_mib, ledger.memory_of(sandbox.id))};
  if (const std::optional<Error> refusal = excess(sandbox.tenant, more)) throw Error(*refusal);
  return ledger.claim_memory(sandbox.id, memory_mib);
}

Consumption Quotas::share_of_child(const model::Sandbox& parent) const {
  if (!model::has_vm(parent.state)) {
    const model::SavedState& saved = parent.saved.value();
    return {.sandboxes = 1, .memory_mib = saved.origin.size.memory_mib, .disk_bytes = saved.size_bytes};
  }
  return {
      .sandboxes = 1,
      .memory_mib = parent.placement.origin.size.memory_mib,
      .disk_bytes = std::max<std::uint64_t>(commons_.roster.ledger_of(parent.tenant).disk_of(parent.id), 1)};
}

Task<> Quotas::foresee(const model::Sandbox& sandbox, const model::Operation& operation) {
  const model::Order& order = operation.order.value();
  const auto transition = model::transition_of(operation.kind, sandbox.state, order.with_memory);
  if (!transition) co_return;
  Consumption amount;
  if (order.fork) {
    const Consumption each = share_of_child(sandbox);
    for (std::int64_t i = 0; i < order.fork->count; ++i) amount += each;
  } else if (operation.kind == model::OperationKind::checkpoint_sandbox) {
    amount.saved_bytes = 1;
  } else if (!order.snapshot && model::has_vm(transition->to) && !model::has_vm(sandbox.state)) {
    amount.memory_mib = memory_to_start(sandbox, transition->through == model::SandboxState::restoring);
  } else {
    co_return;
  }
  co_await claim(sandbox.tenant, amount);
}

void Quotas::require_size(const std::string& tenant, const model::Size& size) const {
  const std::optional<std::int64_t> limit = commons_.tenants.limits_of(tenant).memory_mib;
  if (!limit || size.memory_mib <= *limit) return;
  throw Error(ErrorKind::quota_exceeded, "the tenant {} may use {} MiB of memory, so no sandbox can have {}",
              tenant, *limit, size.memory_mib)
      .with("quota", "memory_mib");
}

Task<Consumption> Quotas::usage(const std::string& tenant) {
  co_await measure_disks();
  co_await recount(tenant);
  co_return commons_.roster.ledger_of(tenant).total();
}

Task<> Quotas::recount(std::string tenant) {
  const auto turn = co_await locks_.lock(tenant, after(kRecountPatience));
  const std::shared_ptr<Ledger> ledger = commons_.roster.ledger_of(tenant).shared_from_this();

  // What is added to the ledger during a query may be missing from its answer, and stays.
  std::set<std::string> gone = ledger->snapshot_ids();
  const std::vector<std::string> ids = co_await store::snapshot_ids_of(commons_.store, tenant);
  for (const std::string& id : ids) {
    if (gone.erase(id) > 0) continue;
    const std::optional<model::Snapshot> snapshot = co_await commons_.store.find_snapshot(tenant, id);
    if (snapshot) ledger->put_snapshot(*snapshot);
  }
  for (const std::string& id : gone) ledger->remove_snapshot(id);

  const std::uint64_t before = ledger->volume_bytes();
  const std::uint64_t recorded = co_await volume_bytes_of(commons_.store, tenant);
  ledger->set_volume_bytes(recorded + (ledger->volume_bytes() - before));
  ledger->set_template_bytes(co_await commons_.templates.bytes_of(tenant));
  counted_.insert(tenant);
}

Task<> Quotas::measure_disks() {
  const auto turn = co_await locks_.lock("", after(kRecountPatience));
  const Deadline began = Clock::now();
  if (began < disks_fresh_until_) co_return;
  const std::map<std::string, std::uint64_t> bytes = co_await commons_.housekeeping.measure_machines();
  for (const model::Tenant& tenant : commons_.tenants.list())
    commons_.roster.ledger_of(tenant.name).set_disks(bytes);
  // However often tenants ask, it gets no more than a tenth of the time.
  disks_fresh_until_ = after(std::max(kDiskMeasureLife, 9 * (Clock::now() - began)));
}

Task<> Quotas::measure_periodically() {
  for (;;) {
    co_await sys::sleep_until(std::max(disks_fresh_until_, after(kDiskMeasureLife)));
    try {
      const auto has_disks_to_watch = [this](const model::Tenant& tenant) {
        return tenant.limits.storage_mib && commons_.roster.ledger_of(tenant.name).total().sandboxes > 0;
      };
      const bool is_needed = std::ranges::any_of(commons_.tenants.list(), has_disks_to_watch);
      if (is_needed) co_await measure_disks();
    } catch (const std::exception& error) {
      log::error("cannot measure the sandboxes' disks: {}", error.what());
    }
  }
}

}  // namespace paddock::control
