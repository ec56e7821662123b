#include "node/saving.h"

#include <fcntl.h>

#include "node/resources.h"
#include "snapshot/save.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/shared_blocks.h"

namespace paddock::node {
namespace {

// One snapshot in the making. Its steps block.
class Saving {
 public:
  Saving(Storage& storage, const model::Sandbox& sandbox, model::SaveRequest request, VmFolder folder)
      : storage_(storage),
        request_(request),
        folder_(std::move(folder)),
        origin_(sandbox.placement.origin),
        parent_(request.standalone ? std::nullopt : sandbox.saved),
        chunks_(storage.repository, sandbox.tenant),
        hold_(storage.new_hold()) {}

  // All that can be done while the guest still runs.
  void prepare() {
    if (!request_.with_memory) origin_.boot.reset();
    storage_.pins.pin(origin_, *hold_, true);
    storage_.pins.locate(origin_.image);  // Without a template, what is stored could never run.
    snapshot::Manifest parent;
    try {
      if (parent_) parent = snapshot::read_manifest(chunks_, parent_->manifest);
    } catch (const Error& error) {
      log::warning("a snapshot is stored in full, as its parent cannot be read: {}", error.what());
    }
    disk_baseline_.emplace(chunks_, std::move(parent.disk));
    memory_baseline_.emplace(chunks_, std::move(parent.memory).value_or(snapshot::Layer()));
  }

  // Empty if what has not changed since then must be read all the same.
  std::string parent_moment() const { return disk_baseline_->is_whole() ? parent_.value().moment : ""; }
  const std::string& moment() const { return moment_; }

  // `written` is what the guest has written since the parent, if that is known.
  void open_disk(const std::optional<sys::Extents>& written) {
    disk_ = snapshot::pages_in(sys::open_file(folder_.scratch_disk(), O_RDONLY));
    if (written) disk_.unchanged = sys::subtract(disk_.extents, *written);
    names_ = sys::read_file_if_exists(folder_.names()).value_or("");
  }

  // In place of that, where disks share blocks.
  void clone_disk() {
    folder_.clone_disk(moment_, parent_moment());
    names_ = sys::read_file_if_exists(folder_.names()).value_or("");
    reads_clone_ = true;
  }

  void open_memory(engine::Capture capture) {
    if (!request_.with_memory) return;
    devices_ = std::move(capture.devices);
    memory_ = {origin_.size.memory_mib * kMiB, capture.changed, {}, capture.memory};
    if (!request_.standalone || !origin_.boot) return;
    sys::Fd booted = sys::open_file(storage_.pins.locate(origin_.boot) / kBootMemoryFile, O_RDONLY);
    memory_->extents = sys::unite(capture.changed, sys::data_extents(booted));
    memory_->read = sys::layered(capture.changed, capture.memory, sys::reader_of(std::move(booted)));
    origin_.boot.reset();
  }

  // From here on the VM's own disk and memory are not read.
  void set_aside() {
    if (memory_) {
      const bool fits = has_memory_for(sys::total_length(memory_->extents));
      memory_ = memory_baseline_->set_aside(
          *memory_, fits ? sys::make_memory_file("changes") : sys::make_temporary_file(folder_.path));
    }
    if (!reads_clone_) disk_ = disk_baseline_->set_aside(disk_, sys::make_temporary_file(folder_.path));
  }

  model::Stored store() {
    if (reads_clone_) open_clone();
    snapshot::Saver saver(chunks_, *hold_);
    snapshot::Manifest manifest;
    if (memory_) {
      manifest.memory = saver.save_memory(*memory_, *memory_baseline_);
      manifest.files[snapshot::kDevicesFile] = saver.save_file(devices_);
    }
    manifest.disk = saver.save_disk(disk_, *disk_baseline_);
    if (!names_.empty()) manifest.files[snapshot::kNamesFile] = saver.save_file(names_);
    model::Stored stored{saver.finish(manifest, origin_), std::move(hold_)};
    stored.state.moment = moment_;
    return stored;
  }

 private:
  void open_clone() {
    sys::Fd clone = sys::open_file(folder_.disk_at(moment_), O_RDONLY);
    const sys::Fd earlier(::open(folder_.disk_at(parent_moment()).c_str(), O_RDONLY | O_CLOEXEC));
    const sys::Extents unchanged = earlier ? sys::shared_extents(earlier, clone) : sys::Extents();
    disk_ = snapshot::pages_in(std::move(clone));
    disk_.unchanged = unchanged;
  }

  Storage& storage_;
  model::SaveRequest request_;
  VmFolder folder_;
  model::Origin origin_;
  std::optional<model::SavedState> parent_;
  blob::Chunks chunks_;
  std::shared_ptr<blob::Holds::Hold> hold_;
  std::optional<snapshot::Baseline> disk_baseline_;
  std::optional<snapshot::Baseline> memory_baseline_;
  snapshot::Pages disk_;
  std::optional<snapshot::Pages> memory_;
  std::string moment_ = sys::random_hex(8);
  bool reads_clone_ = false;
  std::string devices_;
  std::string names_;
};

model::Stored without_memory(Storage& storage, const std::string& tenant, const model::SavedState& whole) {
  const blob::Chunks chunks(storage.repository, tenant);
  snapshot::Manifest manifest = snapshot::read_manifest(chunks, whole.manifest);
  manifest.memory.reset();
  manifest.files.erase(snapshot::kDevicesFile);
  const auto hold = storage.new_hold();
  model::Stored stored{snapshot::Saver(chunks, *hold).finish(manifest, whole.origin), hold};
  stored.state.moment = whole.moment;
  return stored;
}

}  // namespace

Task<model::Stored> save_vm(Storage& storage, Vm& vm, const model::Sandbox& sandbox,
                            model::SaveRequest request, const Thaw& thaw) {
  const model::Size size = sandbox.placement.origin.size;
  const auto owner = storage.make_bulky<Saving>(storage, sandbox, request, vm.folder());
  Saving& saving = *owner;
  co_await storage.bulk.run([&] { saving.prepare(); });

  const sys::Semaphore::Permit turn = co_await storage.saving.turns.acquire(1, kUntilCancelled);
  engine::Capture capture;
  if (request.with_memory) capture = co_await vm.capture(size);
  if (!request.with_memory) co_await vm.pause(Vm::Link::kept);
  std::optional<sys::Extents> written;
  if (!storage.disks_share_blocks) {
    written = co_await vm.machine().disk_writes_since(saving.parent_moment(), size);
    co_await vm.machine().mark_disk(saving.moment(), saving.parent_moment());
  }
  co_await storage.saving.workers.run([&] {
    if (storage.disks_share_blocks) saving.clone_disk();
    if (!storage.disks_share_blocks) saving.open_disk(written);
    saving.open_memory(std::move(capture));
    if (thaw) saving.set_aside();
  });
  if (thaw) co_await thaw();
  co_return co_await storage.saving.workers.run([&] { return saving.store(); });
}

Task<model::Stored> save_dormant(Storage& storage, const model::Sandbox& sandbox,
                                 model::SaveRequest request) {
  if (!sandbox.placement.machine_id.empty()) {
    request.with_memory = false;
    const VmFolder folder{storage.host.settings.machines_folder / sandbox.placement.machine_id};
    Saving saving(storage, sandbox, request, folder);
    co_return co_await storage.bulk.run([&] {
      saving.prepare();
      saving.open_disk(std::nullopt);
      return saving.store();
    });
  }
  if (request.standalone)
    throw Error(ErrorKind::conflict, "a standalone checkpoint needs the sandbox's disk: wake it first");
  const model::SavedState& saved = sandbox.saved.value();
  if (saved.has_memory && !request.with_memory)
    co_return co_await storage.bulk.run([&] { return without_memory(storage, sandbox.tenant, saved); });
  model::Stored same{saved, nullptr};
  same.state.added_bytes = 0;
  co_return same;
}

}  // namespace paddock::node
