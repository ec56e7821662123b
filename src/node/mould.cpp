#include "node/mould.h"

#include <fcntl.h>
#include <unistd.h>

#include "node/resources.h"
#include "snapshot/load.h"

namespace paddock::node {
namespace {

using MemoryPointer = std::shared_ptr<const engine::MemoryImage>;

constexpr const char* kForkMark = "fork";
// Beyond this, copying the template into a fork's image is less work than copying the image into its child.
constexpr std::uint64_t kMostCopiedTwice = 256 * kMiB;

sys::Fd sized(sys::Fd file, std::uint64_t size) {
  sys::check(::ftruncate(file.get(), static_cast<off_t>(size)), "size a file");
  return file;
}

sys::Fd new_image(const model::Origin& origin) {
  return sized(sys::make_memory_file("memory"), origin.size.memory_mib * kMiB);
}

// `image` has the pages of `changed`, and gets the booted template's around them.
MemoryPointer finish_image(const Storage& storage, const model::Origin& origin, sys::Fd image,
                           const sys::Extents& changed) {
  if (origin.boot) {
    const sys::Fd booted = sys::open_file(storage.pins.locate(origin.boot) / kBootMemoryFile, O_RDONLY);
    for (const sys::Extent& extent : sys::subtract(sys::data_extents(booted), changed))
      sys::copy_range(booted.get(), image.get(), extent.offset, extent.length);
  }
  sys::seal(image);
  return std::make_shared<const engine::MemoryImage>(engine::MemoryImage{.memory = std::move(image)});
}

// The same one that new sandboxes map, so that they all share its pages.
Task<MemoryPointer> booted_memory(Storage& storage, const model::Origin& origin) {
  if (!origin.boot) co_return std::make_shared<const engine::MemoryImage>();
  const MemoryImages::Loader load = [&] {
    return storage.bulk.run([&] {
      return load_memory_image(storage.host.engine, storage.pins.locate(origin.boot) / kBootMemoryFile);
    });
  };
  co_return co_await storage.host.memory_images.get(*origin.boot, load);
}

bool is_patched(const Storage& storage, Casting casting) {
  return casting == Casting::one && storage.host.engine.takes_patches();
}

std::function<Task<>(const sys::Writer&)> on_bulk_thread(Storage& storage,
                                                         std::function<void(const sys::Writer&)> patch) {
  return [&storage, patch = std::move(patch)](const sys::Writer& write) {
    return storage.bulk.run([&patch, &write] { patch(write); });
  };
}

std::shared_ptr<const sys::Fd> sealed_devices(std::string_view state) {
  return std::make_shared<const sys::Fd>(sys::make_sealed_file("devices", state));
}

// What reads a stored state's memory, for as long as a mould may.
struct StoredMemory {
  StoredMemory(Storage& storage, const std::string& tenant, const snapshot::Layer& layer)
      : chunks(storage.repository, tenant), loader(chunks, layer) {}

  blob::Chunks chunks;
  snapshot::Loader loader;
};

Task<> add_stored_memory(Storage& storage, const MouldRequest& request, const snapshot::Layer& layer,
                         Mould& mould) {
  const model::Origin& origin = request.state.origin;
  const auto stored = co_await storage.bulk.run(
      [&] { return std::make_shared<const StoredMemory>(storage, request.tenant, layer); });
  const std::uint64_t own_bytes =
      sys::total_length(stored->loader.extents()) - sys::total_length(stored->loader.zeros());
  if (is_patched(storage, request.casting)) {
    require_memory_for(own_bytes);
    const MemoryPointer booted = mould.seed.memory = co_await booted_memory(storage, origin);
    mould.seed.patch = on_bulk_thread(
        storage, [stored, booted](const sys::Writer& write) { stored->loader.load(booted->extents, write); });
    co_return;
  }
  const MemoryImages::Loader flatten = [&] {
    return storage.bulk.run([&] {
      require_memory_for(own_bytes);
      sys::Fd image = new_image(origin);
      stored->loader.load({}, sys::writer_to(image));
      return finish_image(storage, origin, std::move(image), stored->loader.extents());
    });
  };
  mould.overlay = stored->loader.extents();
  mould.seed.memory = co_await storage.host.memory_images.get(request.state.manifest, flatten);
}

sys::Fd stored_disk(const Storage& storage, const blob::Chunks& chunks, const snapshot::Layer& layer) {
  sys::Fd disk = sized(sys::make_temporary_file(storage.host.settings.machines_folder), layer.size);
  snapshot::Loader(chunks, layer).load({}, sys::writer_to(disk));
  return disk;
}

// False, with errno set, if the file has lost its last name.
bool give_name(const sys::Fd& file, const fs::path& name) {
  return ::linkat(AT_FDCWD, sys::path_of(file).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

Task<> start_vm(const Mould& mould, Vm& vm) {
  if (mould.seed.memory) {
    vm.plan_tap();
    co_await vm.load(mould.seed);
    if (mould.moment) co_await vm.machine().mark_disk(*mould.moment, "");
  } else {
    co_await vm.boot(mould.seed.image, mould.seed.origin.size);
    co_await vm.greet(mould.seed.image);
  }
  co_await vm.open_tap();  // Once it has run, a failure would cost it its memory.
}

}  // namespace

Task<std::shared_ptr<const Mould>> mould_from_store(Storage& storage, MouldRequest request) {
  const auto mould = storage.make_bulky<Mould>();
  mould->seed.origin = request.state.origin;
  mould->moment = request.state.moment;
  const snapshot::Manifest manifest = co_await storage.bulk.run([&] {
    const blob::Chunks chunks(storage.repository, request.tenant);
    snapshot::Manifest stored = snapshot::read_manifest(chunks, request.state.manifest);
    mould->seed.image = storage.pins.open_image(request.state.origin.image);
    if (const auto names = stored.files.find(snapshot::kNamesFile); names != stored.files.end())
      mould->names = chunks.read(names->second.name);
    if (request.with_memory)
      mould->seed.devices = sealed_devices(chunks.read(stored.files.at(snapshot::kDevicesFile).name));
    if (request.disk) mould->disk = sys::Fd(::open(request.disk->c_str(), O_RDONLY | O_CLOEXEC));
    if (!mould->disk) mould->disk = stored_disk(storage, chunks, stored.disk);
    return stored;
  });
  if (request.with_memory) co_await add_stored_memory(storage, request, manifest.memory.value(), *mould);
  co_return mould;
}

Task<std::shared_ptr<const Mould>> mould_from_vm(Storage& storage, Vm& vm, const model::Sandbox& sandbox,
                                                 Casting casting, const Thaw& thaw) {
  const model::Origin& origin = sandbox.placement.origin;
  const auto mould = storage.make_bulky<Mould>();
  mould->seed.origin = origin;

  // The disk is copied while the guest runs, if the engine can tell what is written meanwhile.
  bool copies_ahead = false;
  if (!storage.disks_share_blocks)
    copies_ahead =
        co_await vm.machine().mark_disk(kForkMark, sandbox.saved.value_or(model::SavedState()).moment);
  sys::Fd image;
  sys::Fd disk;
  co_await storage.bulk.run([&] {
    mould->seed.image = storage.pins.open_image(origin.image);
    image = new_image(origin);
    disk = sys::open_file(vm.folder().scratch_disk(), O_RDONLY);
    mould->disk = sys::make_temporary_file(storage.host.settings.machines_folder);
    if (copies_ahead) sys::copy_with_room(disk, mould->disk);
  });

  sys::Semaphore::Permit turn = co_await storage.forking.turns.acquire(1, kUntilCancelled);
  const engine::Capture capture = co_await vm.capture(origin.size);
  std::optional<sys::Extents> written;
  if (copies_ahead) written = co_await vm.machine().disk_writes_since(kForkMark, origin.size);
  co_await storage.forking.workers.run([&] {
    require_memory_for(sys::total_length(capture.changed));
    sys::copy_extents(capture.changed, capture.memory, sys::writer_to(image));
    if (written) {
      const sys::Extents late = sys::intersect(*written, sys::data_extents(disk));
      sys::copy_extents(late, sys::reader_of(std::move(disk)), sys::writer_to(mould->disk));
    } else {
      sys::copy_with_room(disk, mould->disk);
    }
    mould->names = sys::read_file_if_exists(vm.folder().names()).value_or("");
  });
  turn.reset();
  if (thaw) co_await thaw();

  mould->seed.devices = sealed_devices(capture.devices);
  if (is_patched(storage, casting) && sys::total_length(capture.changed) < kMostCopiedTwice) {
    mould->seed.memory = co_await booted_memory(storage, origin);
    mould->seed.patch =
        on_bulk_thread(storage, [changed = capture.changed, read = sys::reader_of(std::move(image))](
                                    const sys::Writer& write) { sys::copy_extents(changed, read, write); });
  } else {
    mould->overlay = capture.changed;
    mould->seed.memory = co_await storage.bulk.run(
        [&] { return finish_image(storage, origin, std::move(image), capture.changed); });
  }
  co_return mould;
}

Task<> cast(Storage& storage, const Mould& mould, Vm& vm, bool takes_disk) {
  const VmFolder& folder = vm.folder();
  co_await storage.bulk.run([&] {
    sys::make_private_directory(folder.path);
    if (!takes_disk || !give_name(mould.disk, folder.scratch_disk())) {
      const sys::Fd copy = sys::make_temporary_file(folder.path);  // So that nothing can boot half a disk.
      sys::copy_with_room(mould.disk, copy);
      if (!give_name(copy, folder.scratch_disk())) sys::check(-1, "make {}", folder.scratch_disk().native());
    }
    if (mould.moment && storage.disks_share_blocks) folder.clone_disk(*mould.moment, "");
    if (!mould.names.empty()) sys::write_file(folder.names(), mould.names);
    if (!mould.overlay.empty()) sys::write_extents(folder.overlay(), mould.overlay);
  });
  // A record is about to say that this disk is the sandbox, with all that its source had on disk.
  const auto sync_disk = [&] { folder.sync_disk(); };
  co_await sys::together(start_vm(mould, vm), storage.bulk.run(sync_disk));
}

}  // namespace paddock::node
