#include "node/templates.h"

#include "image/built_in.h"
#include "model/limits.h"
#include "node/pins.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

// Part of every snapshot's name, so a change here makes new ones.
constexpr int kSnapshotFormat = 2;
constexpr std::size_t kCachedSnapshots = 16;
constexpr int kMostIdleLoaded = 3;

constexpr const char* kDevicesFile = "devices";
constexpr const char* kScratchFile = "scratch.ext4";

Task<> boot_and_capture(Host& host, Vm& vm, const image::Image& image, model::Size size,
                        const fs::path& draft) {
  co_await vm.boot(image, size);
  co_await vm.warm_up(image);
  co_await vm.agent()->settle(after(1min));

  const engine::Capture capture = co_await vm.capture(size);
  co_await host.workers.run([&] {
    const auto create = [&](const char* name) { return sys::open_file(draft / name, O_WRONLY | O_CREAT); };
    const sys::Fd memory = create(kBootMemoryFile);
    fs::resize_file(draft / kBootMemoryFile, size.memory_mib * kMiB);
    sys::copy_extents(capture.changed, capture.memory, sys::writer_to(memory));
    fs::permissions(draft / kBootMemoryFile, fs::perms(0444));  // For jails under other uids.
    sys::copy_sparse(sys::open_file(vm.folder().scratch_disk(), O_RDONLY).get(), create(kScratchFile).get());
    sys::write_file(draft / kDevicesFile, capture.devices);
    // No two boots leave the same memory, so what lies on this one must not mistake another for it.
    sys::write_file(draft / kBootIdFile, sys::random_hex(16));
  });
}

}  // namespace

Templates::Templates(Host& host)
    : host_(host),
      cache_(host.workers, host.settings.cache_folder / kBootSnapshotsFolder),
      tasks_(host.loop) {
  if (const auto image = image::find_base_image(host.settings.cache_folder)) digest_ = image->manifest.digest;
}

void Templates::require_known(const std::string& reference) const {
  const model::TemplateRef ref = model::parse_template_ref(reference).value();
  const bool is_current =
      ref.digest.empty() ? ref.tag == "latest" : digest_.value_or("").starts_with(ref.digest);
  if ((ref.name == "base" || ref.name == "seed") && is_current) return;
  throw Error(ErrorKind::not_found, "there is no template {} (the built-in one is \"base\")",
              sys::quote(reference))
      .with("resource", "template");
}

Task<std::shared_ptr<const BootSnapshot>> Templates::get(model::Size size) {
  std::shared_ptr<Entry>& slot = entries_[size];
  if (!slot) {
    slot = std::make_shared<Entry>();
    tasks_.spawn(fill(size, slot));
  }
  const std::shared_ptr<Entry> entry = slot;
  ++entry->users;
  entry->changed.notify();
  const std::shared_ptr<Entry> use(entry.get(), [owner = entry](Entry*) {
    --owner->users;
    owner->changed.notify();
  });
  // Every step of `fill` has a deadline.
  while (!entry->snapshot && !entry->error) co_await entry->changed.wait(kUntilCancelled);
  if (entry->error) throw Error(*entry->error);
  co_return std::shared_ptr<const BootSnapshot>(use, entry->snapshot.get());
}

std::string Templates::progress(model::Size size) const {
  const auto entry = entries_.find(size);
  return entry == entries_.end() ? "" : entry->second->progress;
}

Task<> Templates::restore(Vm& vm, model::Size size) {
  std::shared_ptr<const BootSnapshot> snapshot = co_await get(size);
  // What is no longer there cannot be pinned.
  const bool still_cached = image::Cache::touch(snapshot->image.folder) &&
                            image::Cache::touch(snapshot->folder) &&
                            pin_name_of_entry(snapshot->folder) == snapshot->origin.boot;
  if (!still_cached) {
    unload(snapshot.get());
    snapshot = co_await get(size);
  }
  co_await vm.restore(std::move(snapshot));
}

void Templates::unload(const BootSnapshot* snapshot) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.second->snapshot.get() == snapshot; });
}

std::size_t Templates::loaded() const {
  return std::ranges::count_if(entries_, [](const auto& entry) { return entry.second->snapshot != nullptr; });
}

Task<> Templates::fill(model::Size size, std::shared_ptr<Entry> entry) {
  try {
    const sys::Semaphore::Permit turn = co_await loads_.acquire(1, kUntilCancelled);
    if (entry->users == 0) throw Error(ErrorKind::conflict, "nobody wants this size any more");
    entry->snapshot = co_await load(size, *entry);
    tasks_.spawn(unload_when_idle(entry));
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    entry->error = ours != nullptr ? *ours : Error(ErrorKind::internal, "{}", error.what());
    entries_.erase(size);
  }
  entry->progress.clear();
  entry->changed.notify();
}

Task<std::shared_ptr<const BootSnapshot>> Templates::load(model::Size size, Entry& entry) {
  const image::Progress report = [&entry](std::string_view progress) {
    if (image::step_of(progress) != image::step_of(entry.progress)) log::info("{}", image::step_of(progress));
    entry.progress = progress;
  };
  const auto snapshot = std::make_shared<BootSnapshot>();
  snapshot->image =
      co_await image::get_base_image(host_.loop, host_.workers, host_.settings.cache_folder, report);
  digest_ = snapshot->image.manifest.digest;

  const std::string name = co_await host_.workers.run([&] {
    return sys::sha256_hex(fmt::format("{} {} {} {} {} {}", kSnapshotFormat, snapshot->image.id,
                                       sys::encode(snapshot->image.manifest), sys::encode(size),
                                       host_.engine.fingerprint(),
                                       sys::sha256_hex(sys::read_file(host_.settings.agent_program))))
        .substr(0, 32);
  });
  const image::Progress booting = [&](std::string_view step) {
    report(fmt::format("making the snapshot for {} vCPUs and {} MiB: {}", size.cpus, size.memory_mib, step));
  };
  const image::Cache::Maker make = [&](fs::path draft) {
    booting("booting");
    return capture(snapshot->image, size, std::move(draft));
  };
  const fs::path folder = co_await cache_.get(name, make, booting);
  co_await host_.workers.run([&] {
    snapshot->folder = folder;
    snapshot->origin = {.size = size,
                        .template_digest = snapshot->image.manifest.digest,
                        .image = pin_name_of(snapshot->image),
                        .boot = pin_name_of_entry(folder)};
    snapshot->devices = std::make_shared<const sys::Fd>(
        sys::make_sealed_file(kDevicesFile, sys::read_file(folder / kDevicesFile)));
    snapshot->scratch_disk = sys::open_file(folder / kScratchFile, O_RDONLY);
  });
  const MemoryImages::Loader load_memory = [&] {
    return host_.workers.run([&] { return load_memory_image(host_.engine, folder / kBootMemoryFile); });
  };
  snapshot->memory = co_await host_.memory_images.get(snapshot->origin.boot.value(), load_memory);
  co_await cache_.prune(kCachedSnapshots);
  co_return snapshot;
}

Task<> Templates::capture(const image::Image& image, model::Size size, fs::path draft) {
  Vm vm(host_);
  co_await sys::finally(boot_and_capture(host_, vm, image, size, draft), vm.destroy());
}

Task<> Templates::unload_when_idle(std::shared_ptr<Entry> entry) {
  const sys::Fd& memory = entry->snapshot->memory->memory;
  const std::uint64_t size_at_load = sys::allocated_bytes(memory);
  const auto is_idle = [](const auto& other) { return other.second->snapshot && other.second->users == 0; };
  for (bool keep = true; keep;) {
    const bool idle = entry->users == 0;
    // A page that any clone touches is allocated in the sealed file too, and only closing that frees it.
    const bool swollen = sys::allocated_bytes(memory) > 2 * size_at_load;
    if (idle && (swollen || std::ranges::count_if(entries_, is_idle) > kMostIdleLoaded)) break;
    keep = co_await entry->changed.wait(idle ? after(host_.settings.unload_after) : kUntilCancelled);
    keep = keep || entry->users > 0;
  }
  unload(entry->snapshot.get());
}

}  // namespace paddock::node
