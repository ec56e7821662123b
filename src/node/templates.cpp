#include "node/templates.h"

#include "image/built_in.h"
#include "node/boot_capture.h"
#include "node/images.h"
#include "node/pins.h"
#include "sys/crypto.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

// Part of every snapshot's name, so a change here makes new ones.
constexpr int kSnapshotFormat = 3;
constexpr std::size_t kCachedSnapshots = 32;
constexpr int kMostIdleLoaded = 3;

}  // namespace

Templates::Templates(Host& host, std::optional<ForTenants> for_tenants)
    : host_(host),
      for_tenants_(std::move(for_tenants)),
      cache_(host.workers, host.settings.cache_folder / kBootSnapshotsFolder),
      tasks_(host.loop) {
  for (const std::string_view name : model::kBuiltInTemplates) {
    if (const auto image = image::find_built_in(host.settings.cache_folder, name))
      digests_.emplace(name, image->manifest.digest);
  }
}

std::optional<std::string> Templates::digest_of(const std::string& built_in) const {
  const auto found = digests_.find(built_in);
  return found == digests_.end() ? std::nullopt : std::optional(found->second);
}

model::Origin Templates::expected_origin(const model::Shape& shape) const {
  const auto& [image, release] = shape.source;
  if (model::built_in_named(image)) return {.size = shape.size, .template_digest = digest_of(image)};
  return {.size = shape.size,
          .template_digest = release ? std::optional(release->digest) : std::nullopt,
          .image = image};
}

Task<image::Image> Templates::image_of(model::TemplateSource source, const image::Progress& report) {
  if (!model::built_in_named(source.image))
    co_return co_await find_image(for_tenants_.value().storage, std::move(source), report);
  const image::Image image = co_await image::get_built_in(host_.loop, host_.workers,
                                                          host_.settings.cache_folder, source.image, report);
  digests_[source.image] = image.manifest.digest;
  co_return image;
}

Task<std::shared_ptr<const BootSnapshot>> Templates::get(model::Shape shape) {
  std::shared_ptr<Entry>& slot = entries_[shape];
  if (!slot) {
    slot = std::make_shared<Entry>();
    tasks_.spawn(fill(shape, slot));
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

std::string Templates::progress(const model::Shape& shape) const {
  const auto entry = entries_.find(shape);
  return entry == entries_.end() ? "" : entry->second->progress;
}

Task<> Templates::restore(Vm& vm, model::Shape shape) {
  std::shared_ptr<const BootSnapshot> snapshot = co_await get(shape);
  // What is no longer there cannot be pinned.
  const bool still_cached = image::Cache::touch(snapshot->image.folder) &&
                            image::Cache::touch(snapshot->folder) &&
                            pin_name_of_entry(snapshot->folder) == snapshot->origin.boot;
  if (!still_cached) {
    unload(snapshot.get());
    snapshot = co_await get(shape);
  }
  co_await vm.restore(std::move(snapshot));
}

void Templates::forget(const std::string& image) {
  for (const auto& [shape, entry] : entries_) {
    if (shape.source.image != image) continue;
    entry->is_forgotten = true;
    entry->changed.notify();
  }
}

void Templates::unload(const BootSnapshot* snapshot) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.second->snapshot.get() == snapshot; });
}

std::size_t Templates::loaded() const {
  return std::ranges::count_if(entries_, [](const auto& entry) { return entry.second->snapshot != nullptr; });
}

Task<> Templates::fill(model::Shape shape, std::shared_ptr<Entry> entry) {
  try {
    co_await sys::race(load(shape, *entry), give_up_when_unwanted(shape, entry));
    tasks_.spawn(unload_when_idle(entry));
  } catch (const std::exception& error) {
    entry->error = model::Problem::from(error).to_error();
    std::erase_if(entries_, [&](const auto& other) { return other.second == entry; });
  }
  entry->progress.clear();
  entry->changed.notify();
}

// A tenant's apps must not run on after their build or sandbox has gone.
Task<> Templates::give_up_when_unwanted(const model::Shape& shape, std::shared_ptr<Entry> entry) {
  while (entry->users > 0 || model::built_in_named(shape.source.image))
    co_await entry->changed.wait(kUntilCancelled);
  entries_.erase(shape);  // Whoever comes next begins anew.
  throw Error(ErrorKind::conflict, "nobody wants this template any more");
}

Task<> Templates::load(const model::Shape& shape, Entry& entry) {
  const model::Size size = shape.size;
  const image::Progress report = [&entry](std::string_view progress) {
    if (image::step_of(progress) != image::step_of(entry.progress)) log::info("{}", image::step_of(progress));
    entry.progress = progress;
  };
  const auto hold = for_tenants_ ? for_tenants_->storage.new_hold() : nullptr;
  if (hold) hold->add(shape.source.image);
  const auto snapshot = std::make_shared<BootSnapshot>();
  snapshot->image = co_await image_of(shape.source, report);
  const image::Image& image = snapshot->image;

  const std::string name = co_await host_.workers.run([&] {
    return sys::sha256_hex(fmt::format("{} {} {} {} {}", kSnapshotFormat, sys::encode(image.manifest),
                                       sys::encode(size), host_.engine.fingerprint(),
                                       sys::sha256_hex(sys::read_file(host_.settings.agent_program))))
        .substr(0, 32);
  });
  const image::Progress booting = [&](std::string_view step) {
    report(fmt::format("making the snapshot for {} vCPUs and {} MiB: {}", size.cpus, size.memory_mib, step));
  };
  const image::Cache::Maker make = [&](fs::path draft) {
    return boot_in_turn(image, size, entry, std::move(draft), booting);
  };
  const fs::path folder = co_await cache_.get(name, make, booting);

  co_await host_.workers.run([&] {
    snapshot->folder = folder;
    snapshot->origin = {.size = size,
                        .template_digest = image.manifest.digest,
                        .image = pin_name_of(image),
                        .boot = pin_name_of_entry(folder)};
    snapshot->devices = std::make_shared<const sys::Fd>(
        sys::make_sealed_file(kBootDevicesFile, sys::read_file(folder / kBootDevicesFile)));
    snapshot->scratch_disk = sys::open_file(folder / kBootScratchFile, O_RDONLY);
    snapshot->names = sys::read_file(folder / kBootNamesFile);
  });
  const MemoryImages::Loader load_memory = [&] {
    return host_.workers.run([&] { return load_memory_image(host_.engine, folder / kBootMemoryFile); });
  };
  snapshot->memory = co_await host_.memory_images.get(snapshot->origin.boot.value(), load_memory);
  co_await cache_.prune(kCachedSnapshots);
  entry.snapshot = snapshot;
}

Task<> Templates::boot_in_turn(const image::Image& image, model::Size size, const Entry& entry,
                               fs::path draft, const image::Progress& report) {
  Task<std::shared_ptr<void>> waiting = image.manifest.apps.empty()
                                            ? boots_.acquire(1, kUntilCancelled)
                                            : boots_with_apps_.lock(image.manifest.tenant, kUntilCancelled);
  const std::shared_ptr<void> turn = co_await std::move(waiting);
  if (entry.users == 0) throw Error(ErrorKind::conflict, "nobody wants this size any more");
  egress::Gateways* const gateways = for_tenants_ ? &for_tenants_->gateways : nullptr;
  co_await capture_boot(host_, gateways, image, size, std::move(draft), report);
}

Task<> Templates::unload_when_idle(std::shared_ptr<Entry> entry) {
  const sys::Fd& memory = entry->snapshot->memory->memory;
  const std::uint64_t size_at_load = sys::allocated_bytes(memory);
  const auto is_idle = [](const auto& other) { return other.second->snapshot && other.second->users == 0; };
  for (bool keep = true; keep;) {
    const bool idle = entry->users == 0;
    // A page that any clone touches is allocated in the sealed file too, and only closing that frees it.
    const bool swollen = sys::allocated_bytes(memory) > 2 * size_at_load;
    if (idle &&
        (swollen || entry->is_forgotten || std::ranges::count_if(entries_, is_idle) > kMostIdleLoaded))
      break;
    keep = co_await entry->changed.wait(idle ? after(host_.settings.unload_after) : kUntilCancelled);
    keep = keep || entry->users > 0;
  }
  unload(entry->snapshot.get());
}

}  // namespace paddock::node
