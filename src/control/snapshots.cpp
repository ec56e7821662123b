#include "control/snapshots.h"

#include "model/limits.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

// So that no tenant takes all the turns. Only the operator's own may.
constexpr std::size_t kTransfersOfATenant = 2;
// A file may bring its template, which is no part of the snapshot's size.
constexpr std::uint64_t kTemplateAllowance = 1024 * kMiB;

}  // namespace

Task<model::Snapshot> require_snapshot(store::Store& store, const std::string& tenant,
                                       const std::string& id) {
  std::optional<model::Snapshot> snapshot = co_await store.find_snapshot(tenant, id);
  if (!snapshot)
    throw Error(ErrorKind::not_found, "there is no snapshot {}", id).with("resource", "snapshot");
  co_return std::move(*snapshot);
}

Task<model::Snapshot> find_rollback_target(store::Store& store, const model::Sandbox& sandbox,
                                           const std::string& id_or_label) {
  if (sys::is_id(id_or_label, "snap_")) {
    const std::string id = sys::to_lower(id_or_label);
    model::Snapshot snapshot = co_await require_snapshot(store, sandbox.tenant, id);
    if (snapshot.sandbox_id == sandbox.id || sandbox.request.snapshot_id == id) co_return snapshot;
    throw Error(ErrorKind::conflict, "{} is not of sandbox {} (create a sandbox from it instead)", id,
                sandbox.id);
  }
  const store::SnapshotQuery query{
      .tenant = sandbox.tenant, .sandbox_id = sandbox.id, .label = id_or_label, .limit = 1};
  std::vector<model::Snapshot> labelled = co_await store.list_snapshots(query);
  if (!labelled.empty()) co_return std::move(labelled.front());
  throw Error(ErrorKind::not_found, "sandbox {} has no snapshot with the label {}", sandbox.id,
              sys::quote(id_or_label))
      .with("resource", "snapshot");
}

Task<Page<model::Snapshot>> Snapshots::list(store::SnapshotQuery query) {
  constexpr std::int64_t kLargestPage = 200;  // Each holds its sandbox's variables.
  const std::int64_t wanted = std::min(query.limit, kLargestPage);
  query.limit = wanted + 1;
  Page<model::Snapshot> page;
  page.records = co_await commons_.store.list_snapshots(query);
  page.more = std::ssize(page.records) > wanted;
  if (page.more) page.records.pop_back();
  co_return page;
}

Task<model::Snapshot> Snapshots::set_label(const std::string& tenant, const std::string& id,
                                           std::optional<std::string> label) {
  model::validate_label(label);
  model::Snapshot snapshot = co_await get(tenant, id);
  if (label && snapshot.retention == model::Retention::rolling) snapshot.retention = model::Retention::manual;
  snapshot.label = std::move(label);
  store::Changes changes;
  changes.update(snapshot);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  co_return snapshot;
}

Task<> Snapshots::remove(const std::string& tenant, const std::string& id) {
  const model::Snapshot snapshot = co_await get(tenant, id);
  store::Changes changes;
  changes.remove(snapshot);

  // Its sandbox lets go of it too, unless that needs it or is in the middle of building on it.
  const std::string sandbox_id = snapshot.sandbox_id.value_or(id);
  const auto guard = co_await commons_.roster.lock_id(sandbox_id, after(kLockPatience));
  std::optional<model::Sandbox> sandbox = co_await commons_.store.find_sandbox(tenant, sandbox_id);
  if (sandbox && sandbox->saved && sandbox->saved->manifest == snapshot.state.manifest &&
      !sandbox->placement.machine_id.empty() && commons_.roster.find(tenant, sandbox_id)->queue.empty()) {
    sandbox->saved.reset();
    changes.put(*sandbox);
  } else {
    sandbox.reset();
  }
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  Ledger& ledger = commons_.roster.ledger_of(tenant);
  ledger.remove_snapshot(id);
  if (sandbox) ledger.put_sandbox(*sandbox);
  commons_.housekeeping.collect_soon();
}

Task<sys::Semaphore::Permit> Snapshots::take_transfer_turn(const std::string& tenant) {
  if (tenant != model::kDefaultTenant && transferring_.count(tenant) >= kTransfersOfATenant)
    throw Error(ErrorKind::rate_limited, "{} of your exports and imports are under way", kTransfersOfATenant);
  const std::shared_ptr<void> share(
      this, [this, entry = transferring_.insert(tenant)](void*) { transferring_.erase(entry); });
  const sys::Semaphore::Permit turn = co_await transfers_.acquire(1, after(1s));
  if (!turn)
    throw Error(ErrorKind::rate_limited, "{} exports and imports are under way", transfers_.capacity());
  co_return sys::Semaphore::Permit(this, [share, turn](void*) {});
}

Task<Snapshots::Source> Snapshots::export_file(const std::string& tenant, const std::string& id,
                                               bool with_template) {
  const model::Snapshot snapshot = co_await get(tenant, id);
  const sys::Semaphore::Permit turn = co_await take_transfer_turn(tenant);
  const auto download = co_await commons_.node.export_snapshot(snapshot, with_template);
  co_await commons_.node.check(snapshot);  // An error in the middle of a download reaches nobody.
  co_return [download, turn] { return download->next(); };
}

Task<ImportResult> Snapshots::import_file(const std::string& tenant, const Source& file,
                                          std::optional<std::string> label) {
  model::validate_label(label);
  const sys::Semaphore::Permit turn = co_await take_transfer_turn(tenant);
  const auto upload = co_await commons_.node.import_snapshot(tenant, commons_.settings.largest);
  const std::shared_ptr<void> in_case_it_fails(nullptr,
                                               [this](void*) { commons_.housekeeping.collect_soon(); });
  ImportResult result;
  co_await sys::finally(receive(tenant, file, label, *upload, result), upload->close());
  co_return result;
}

Task<> Snapshots::receive(const std::string& tenant, const Source& file,
                          const std::optional<std::string>& label, model::Upload& upload,
                          ImportResult& result) {
  Quotas& quotas = commons_.tenants.quotas();
  Consumption size{.saved_bytes = 1};
  Quotas::Claim claim = co_await quotas.claim(tenant, size);
  std::uint64_t received = 0;
  for (std::string bytes = co_await file(); !bytes.empty(); bytes = co_await file()) {
    received += bytes.size();
    if (received > kTemplateAllowance) {
      claim.reset();
      size.saved_bytes = received - kTemplateAllowance;
      claim = co_await quotas.claim(tenant, size);
    }
    co_await upload.write(std::move(bytes));
  }
  const model::Imported imported = co_await upload.finish();
  Ledger& ledger = commons_.roster.ledger_of(tenant);
  claim.reset();
  size.saved_bytes = ledger.has(imported.snapshot.state) ? 0 : imported.snapshot.state.size_bytes;
  claim = co_await quotas.claim(tenant, size);

  model::Snapshot snapshot = imported.snapshot;
  snapshot.id = sys::make_id("snap_");
  snapshot.tenant = tenant;
  snapshot.sandbox_id.reset();
  snapshot.retention = model::Retention::imported;
  snapshot.created_at = sys::now();
  if (label) snapshot.label = label;
  model::validate_label(snapshot.label);
  model::validate(model::SandboxRequest{.template_ref = snapshot.template_ref, .env = snapshot.env});
  model::resolve_size(snapshot.resources, commons_.settings.largest);
  store::Changes changes;
  changes.add(snapshot);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  ledger.put_snapshot(snapshot);
  result = {std::move(snapshot), imported.is_signed};
}

}  // namespace paddock::control
