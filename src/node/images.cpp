#include "node/images.h"

#include <fcntl.h>
#include <unistd.h>

#include "image/built_in.h"
#include "image/convert.h"
#include "snapshot/load.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

void link_parts(const image::Image& from, const fs::path& folder, bool with_disks) {
  std::vector<fs::path> parts = with_disks ? from.disks() : std::vector<fs::path>();
  parts.insert(parts.end(), {from.kernel(), from.modules()});
  for (const fs::path& part : parts) link_or_copy(part, folder / part.filename());
}

void publish_image(const Storage& storage, const image::Image& draft) {
  sys::write_file(draft.manifest_file(), sys::encode(draft.manifest));
  storage.pins.publish(draft.folder, pin_name_of(draft));
}

// The same bytes every time, so that sandboxes and snapshots may lie on any of its makings.
void assemble_release(Storage& storage, const model::Release& release) {
  const model::Stage& stage = release.stage;
  blob::Holds::Hold hold(storage.repository.holds);
  hold.add(stage.image);
  const image::Image beneath = storage.pins.open_image(stage.image);
  const sys::TemporaryFolder folder(storage.pins.new_draft());
  image::Image draft{folder.path(), beneath.manifest};
  link_parts(beneath, draft.folder, true);
  if (stage.steps) {
    const blob::Chunks chunks(storage.repository, release.tenant);
    const snapshot::Layer disk = snapshot::read_manifest(chunks, stage.steps->manifest).disk;
    const sys::Fd file = sys::open_file(draft.layer(++draft.manifest.layers), O_WRONLY | O_CREAT);
    sys::check(::ftruncate(file.get(), static_cast<off_t>(disk.size)), "size a template's disk");
    snapshot::Loader(chunks, disk).load({}, sys::writer_to(file));
    fs::permissions(draft.layer(draft.manifest.layers), fs::perms(0444));
  }
  draft.manifest.id = release.image.substr(model::kImagePinPrefix.size());
  draft.manifest.digest = release.digest;
  draft.manifest.defaults = stage.defaults;
  draft.manifest.apps = stage.apps;
  draft.manifest.tenant = release.tenant;
  draft.manifest.network = release.network;
  publish_image(storage, draft);
}

Task<> convert_into(Storage& storage, ImageOrder order, const image::Image& source, image::Image& draft,
                    std::optional<model::Stage>& made) {
  const bool is_layer = order.beneath.has_value();
  if (!is_layer) order.layers.push_back(source.modules_layer());
  image::Conversion conversion{.layers = std::move(order.layers),
                               .disk = is_layer ? draft.layer(++draft.manifest.layers) : draft.disk(),
                               .is_layer = is_layer,
                               .max_bytes = order.max_bytes};
  co_await storage.bulk.run([&] {
    sys::make_private_directory(draft.folder);
    link_parts(source, draft.folder, is_layer);
  });
  const bool is_made = co_await image::convert(storage.host.loop, storage.host.workers, conversion);
  if (!is_made) co_return;
  made = order.beneath.value_or(model::Stage());
  made->image = pin_name_of(draft);
  co_await storage.bulk.run([&] {
    made->parts[made->image] = sys::allocated_bytes(sys::open_file(conversion.disk, O_RDONLY));
    publish_image(storage, draft);
  });
}

}  // namespace

Task<image::Image> find_image(Storage& storage, model::TemplateSource source, const image::Progress& report) {
  Host& host = storage.host;
  if (source.release) {
    const auto turn = co_await storage.assemblies.lock(source.image, after(1h));
    const bool is_there =
        co_await host.workers.run([&] { return image::Cache::touch(storage.pins.folder() / source.image); });
    if (!is_there) report("putting the template's disks together");
    if (!is_there) co_await storage.bulk.run([&] { assemble_release(storage, *source.release); });
  }
  co_return co_await host.workers.run([&] { return storage.pins.open_image(source.image); });
}

Task<std::optional<model::Stage>> convert_image(Storage& storage, ImageOrder order, blob::Holds::Hold& hold,
                                                const image::Progress& report) {
  Host& host = storage.host;
  image::Image source;
  if (order.beneath) {
    source = co_await host.workers.run([&] { return storage.pins.open_image(order.beneath->image); });
  } else {  // For its kernel.
    source = co_await image::get_built_in(host.loop, host.workers, host.settings.cache_folder,
                                          model::kBaseTemplate, report);
  }
  image::Image draft{storage.pins.new_draft(),
                     {.id = sys::random_hex(16),
                      .layers = source.manifest.layers,
                      .warm_up = source.manifest.warm_up,
                      .tenant = order.tenant}};
  hold.add(pin_name_of(draft));
  std::optional<model::Stage> made;
  const auto discard = [&] { fs::remove_all(draft.folder); };
  co_await sys::finally(convert_into(storage, std::move(order), source, draft, made),
                        storage.bulk.run(discard));
  co_return made;
}

}  // namespace paddock::node
