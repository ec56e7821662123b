#include "control/volumes.h"

#include "control/commons.h"
#include "control/tenants.h"
#include "store/volumes.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxMounts = 16;
constexpr std::size_t kMaxVolumeName = 128;
constexpr std::size_t kMaxMountPath = 1024;
constexpr std::int64_t kMaxVolumeMib = std::int64_t{1} << 30;
constexpr Duration kClearRetryInterval = 30s;

// The guest's agent uses these itself, and would wait for ever for a mount that it serves.
constexpr auto kAgentFolders = std::to_array<std::string_view>(
    {"/dev", "/etc", "/proc", "/run", "/sys", "/usr/local/share/ca-certificates", "/var/run", "/var/lock"});

bool paths_overlap(std::string_view a, std::string_view b) {
  if (a.size() > b.size()) std::swap(a, b);
  return b.starts_with(a) && (b.size() == a.size() || b[a.size()] == '/');
}

Error bad_mount(const std::string& message) {
  return Error(ErrorKind::invalid, "{}", message).with("field", "volume_mounts");
}

// Returns it without slashes at its end.
std::string checked_mount_path(std::string path) {
  const std::string shown = sys::quote(path);
  path.erase(path.find_last_not_of('/') + 1);
  const auto is_plain = [](std::string_view part) {
    return !part.empty() && part != "." && part != ".." && part.size() <= 255 &&
           std::ranges::none_of(part, [](unsigned char c) { return c < ' '; });
  };
  if (!path.starts_with('/') || path.size() > kMaxMountPath ||
      !std::ranges::all_of(sys::split(std::string_view(path).substr(1), '/'), is_plain))
    throw bad_mount(
        fmt::format("cannot mount a volume at {}: that is no plain absolute path below /", shown));
  for (const std::string_view folder : kAgentFolders) {
    if (paths_overlap(path, folder))
      throw bad_mount(
          fmt::format("cannot mount a volume at {}: the sandbox needs its own {}", shown, folder));
  }
  return path;
}

void validate_volume(const VolumeRequest& request) {
  if (const auto& name = request.name; name && (name->empty() || name->size() > kMaxVolumeName ||
                                                !sys::is_word(*name, "_-") || sys::is_id(*name, ""))) {
    throw Error(ErrorKind::invalid,
                "a volume's name has 1 to {} letters, digits, `_` and `-`, and is no UUID", kMaxVolumeName)
        .with("field", "name");
  }
  if (request.size_mib < 1 || request.size_mib > kMaxVolumeMib)
    throw Error(ErrorKind::invalid, "a volume's size is from 1 to {} MiB", kMaxVolumeMib)
        .with("field", "size_mib");
}

// Adds an operation that has succeeded, and returns its id.
std::string record_success(model::OperationKind kind, const model::IdempotencyKey& key,
                           const model::Volume& volume, store::Changes& changes) {
  model::Operation operation = new_operation(kind, volume.tenant, volume.id);
  mark_ended(operation, model::OperationState::succeeded, changes);
  changes.put(operation).remember(key, operation.id, sys::now());
  return operation.id;
}

}  // namespace

Volumes::Volumes(Commons& commons) : commons_(commons), tasks_(commons.loop) {}

Task<> Volumes::start() {
  const std::vector<model::Volume> unready = co_await store::unready_volumes(commons_.store);
  for (const model::Volume& volume : unready) tasks_.spawn(try_to_clear(volume));
}

Task<OperationStatus> Volumes::create(const model::IdempotencyKey& key, VolumeRequest request) {
  validate_volume(request);
  model::Volume volume{sys::make_id(""), key.tenant, std::move(request.name), request.size_mib, sys::now()};
  return commons_.operations.answer_once(key, begin_create(key, std::move(volume)));
}

Task<std::string> Volumes::begin_create(const model::IdempotencyKey& key, model::Volume volume) {
  std::string operation_id;
  co_await sys::shield(make(key, volume, operation_id));
  co_return operation_id;
}

Task<> Volumes::reserve(const model::Volume& volume) {
  store::Changes changes;
  store::add_unready(changes, volume);
  const bool is_added = co_await commons_.store.try_commit(std::move(changes), store::Durability::disk);
  if (is_added) co_return;
  throw Error(ErrorKind::conflict, "there is already a volume named {}", volume.name.value_or(volume.id))
      .with("reason", "name_taken");
}

// The record comes before the folder, so no folder is ever removed just because no record names it.
Task<> Volumes::make(const model::IdempotencyKey& key, const model::Volume& volume,
                     std::string& operation_id) {
  // Until it ends, a volume counts twice: by its claim, and by its record.
  const auto guard = co_await tenant_locks_.lock(volume.tenant, after(kLockPatience));
  const Quotas::Claim claim =
      co_await commons_.tenants.require_storage(volume.tenant, volume.size_mib * kMiB);
  co_await reserve(volume);
  store::Changes changes;
  store::mark_ready(changes, volume);
  operation_id = record_success(model::OperationKind::create_volume, key, volume, changes);
  co_await sys::on_failure(commons_.node.create_volume(volume), try_to_clear(volume));
  co_await sys::on_failure(commons_.store.commit(std::move(changes), store::Durability::disk),
                           try_to_clear(volume));
}

Task<OperationStatus> Volumes::remove(const model::IdempotencyKey& key, const std::string& reference) {
  return commons_.operations.answer_once(key, begin_remove(key, reference));
}

Task<std::string> Volumes::begin_remove(const model::IdempotencyKey& key, const std::string& reference) {
  const model::Volume volume = co_await find(key.tenant, reference);
  store::Changes changes;
  store::mark_deleting(changes, volume);
  const std::string operation_id = record_success(model::OperationKind::delete_volume, key, volume, changes);
  co_await sys::shield(mark_and_clear(volume, std::move(changes)));
  co_return operation_id;
}

Task<> Volumes::mark_and_clear(model::Volume volume, store::Changes changes) {
  const bool is_marked = co_await commons_.store.try_commit(std::move(changes), store::Durability::disk);
  if (is_marked) co_return tasks_.spawn(try_to_clear(volume));
  co_await find(volume.tenant, volume.id);  // Another delete may have been first.
  const std::vector<std::string> users = co_await store::sandboxes_mounting(commons_.store, volume, 3);
  throw Error(ErrorKind::conflict, "volume {} is in use: delete the sandboxes that mount it first ({})",
              volume.name.value_or(volume.id), fmt::join(users, ", "))
      .with("reason", "volume_in_use");
}

Task<> Volumes::try_to_clear(model::Volume volume) {
  try {
    co_await commons_.node.remove_volume(volume.id);
    store::Changes changes;
    store::remove_volume(changes, volume);
    co_await commons_.store.commit(std::move(changes), store::Durability::process);
  } catch (const std::exception& error) {
    log::error("cannot remove volume {} yet: {}", volume.id, error.what());
    tasks_.spawn(clear_later(volume));
  }
}

Task<> Volumes::clear_later(model::Volume volume) {
  co_await sys::sleep_until(after(kClearRetryInterval));
  co_await try_to_clear(volume);
}

Task<model::Volume> Volumes::find(const std::string& tenant, const std::string& reference) {
  const std::string wanted = sys::is_id(reference, "") ? sys::to_lower(reference) : reference;
  std::optional<model::Volume> volume;
  if (sys::is_word(wanted, "_-")) volume = co_await store::find_volume(commons_.store, tenant, wanted);
  if (!volume) throw Error(ErrorKind::not_found, "there is no volume {}", sys::quote(reference));
  co_return std::move(*volume);
}

Task<std::shared_ptr<model::VolumeFiles>> Volumes::visit(std::string tenant, std::string reference,
                                                         bool read_only) {
  const model::Volume volume = co_await find(tenant, reference);
  co_return co_await commons_.node.visit_volume(volume.id, read_only);
}

Task<VolumeStatus> Volumes::get(const std::string& tenant, const std::string& reference) {
  const model::Volume volume = co_await find(tenant, reference);
  const std::vector<std::string> ids{volume.id};
  const std::vector<std::uint64_t> used = co_await commons_.node.measure_volumes(ids);
  co_return VolumeStatus{volume, used.at(0)};
}

Task<std::vector<VolumeStatus>> Volumes::list(const std::string& tenant, const std::string& after_id,
                                              std::size_t limit) {
  const std::vector<model::Volume> volumes =
      co_await store::list_volumes(commons_.store, tenant, after_id, static_cast<std::int64_t>(limit));
  std::vector<std::string> ids;
  std::ranges::transform(volumes, std::back_inserter(ids), &model::Volume::id);
  const std::vector<std::uint64_t> used = co_await commons_.node.measure_volumes(std::move(ids));
  std::vector<VolumeStatus> listed;
  listed.reserve(volumes.size());
  for (std::size_t i = 0; i < volumes.size(); ++i) listed.push_back({volumes[i], used.at(i)});
  co_return listed;
}

Task<> Volumes::resolve(model::Sandbox& sandbox, store::Changes& changes) {
  std::vector<model::VolumeMount>& mounts = sandbox.request.mounts;
  if (mounts.size() > kMaxMounts)
    throw bad_mount(fmt::format("a sandbox may mount up to {} volumes", kMaxMounts));
  for (std::size_t i = 0; i < mounts.size(); ++i) {
    model::VolumeMount& mount = mounts[i];
    mount.path = checked_mount_path(mount.path);
    const model::Volume volume = co_await find(sandbox.tenant, mount.volume);
    mount.volume = volume.id;
    store::require_ready(changes, volume);
    for (const model::VolumeMount& earlier : std::span(mounts).first(i)) {
      if (earlier.volume == mount.volume)
        throw bad_mount(fmt::format("volume {} is mounted twice", volume.name.value_or(volume.id)));
      if (paths_overlap(earlier.path, mount.path))
        throw bad_mount(
            fmt::format("the mounts at {} and {} overlap", sys::quote(earlier.path), sys::quote(mount.path)));
    }
  }
}

Task<std::uint64_t> volume_bytes_of(store::Store& store, const std::string& tenant) {
  const std::int64_t mib = co_await store::total_volume_mib(store, tenant);
  co_return mib* kMiB;
}

}  // namespace paddock::control
