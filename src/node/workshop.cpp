#include "node/workshop.h"

#include <fcntl.h>

#include "node/images.h"
#include "node/registry.h"
#include "snapshot/load.h"

namespace paddock::node {
namespace {

constexpr Duration kUploadLife = 1h;

Task<std::string> read_next_piece(sys::Workers& workers, std::shared_ptr<sys::Fd> file) {
  std::string piece(kMiB, '\0');
  co_await workers.run([&] { piece.resize(sys::try_read(file->get(), piece).value_or(0)); });
  co_return piece;
}

Task<> follow_boot(const Templates& templates, model::Shape shape, const model::Report& report) {
  for (;; co_await sys::sleep_until(after(100ms))) {
    if (const std::string progress = templates.progress(shape); !progress.empty()) report(progress);
  }
}

Task<> await_boot(Templates& templates, model::Shape shape) { co_await templates.get(std::move(shape)); }

}  // namespace

class LocalWorkshop::Bench final : public model::Workbench {
 public:
  Bench(LocalWorkshop& shop, std::string tenant, std::string build_id)
      : shop_(shop),
        storage_(shop.storage_),
        tenant_(std::move(tenant)),
        build_id_(std::move(build_id)),
        folder_(shop.benches_folder_ / build_id_),
        hold_(storage_.new_hold()) {}

  Task<> take_uploads(std::vector<std::string> keys) override {
    co_await storage_.bulk.run([&] {
      for (const std::string& key : keys) {
        sys::make_private_directory(folder_);
        const std::optional<fs::path> upload = shop_.uploads_.find(tenant_, key);
        if (!upload) {
          throw Error(ErrorKind::failed_precondition, "there is no upload {} (send it first)", key)
              .with("reason", "upload_missing");
        }
        if (!fs::exists(folder_ / key)) fs::create_hard_link(*upload, folder_ / key);
      }
    });
  }

  Task<> put_file(std::string key, model::ByteSource bytes, std::uint64_t most) override {
    return receive_file(storage_.transferring, folder_ / key, std::move(bytes), most);
  }

  Task<model::ByteSource> read_file(std::string key) override {
    sys::Workers& workers = storage_.host.workers;
    const auto file = co_await workers.run(
        [&] { return std::make_shared<sys::Fd>(sys::open_file(folder_ / key, O_RDONLY)); });
    const model::ByteSource source = [&workers, file] { return read_next_piece(workers, file); };
    co_return source;
  }

  Task<model::Stage> built_in(std::string name, const model::Report& report) override {
    model::TemplateSource source{.image = std::move(name)};
    const image::Image image = co_await shop_.templates_.image_of(std::move(source), report);
    const model::Origin origin{.image = pin_name_of(image)};
    co_await storage_.bulk.run([&] { storage_.pins.pin(origin, *hold_, true); });
    co_return model::Stage{
        .image = pin_name_of(image), .defaults = image.manifest.defaults, .apps = image.manifest.apps};
  }

  Task<bool> keep(model::Stage stage) override {
    hold_->add(stage.image);
    co_return co_await storage_.bulk.run([&] {
      try {
        storage_.pins.locate(stage.image);
        if (!stage.steps) return true;
        const blob::Chunks chunks(storage_.repository, tenant_);
        hold_->add(chunks.key_of(stage.steps->manifest));
        for (const auto& [name, bytes] :
             snapshot::chunks_of(snapshot::read_manifest(chunks, stage.steps->manifest)))
          hold_->add(chunks.key_of(name));
        return true;
      } catch (const Error&) {
        return false;
      }
    });
  }

  Task<std::string> look_up(model::FromRegistry image, model::NetworkPolicy network) override {
    co_await storage_.host.workers.run([&] { sys::make_private_directory(folder_); });
    RegistryVisit visit{tenant_, build_id_, std::move(image), std::move(network), folder_};
    co_return co_await look_up_image(storage_.host, shop_.gateways_, std::move(visit));
  }

  Task<std::string> pull(model::FromRegistry image, std::string digest, model::NetworkPolicy network,
                         std::uint64_t most, const model::Report& report) override {
    return pull_image(storage_.host, shop_.gateways_,
                      {tenant_, build_id_, std::move(image), std::move(network), folder_}, std::move(digest),
                      most, report);
  }

  Task<std::optional<model::Stage>> convert(std::vector<std::string> layers,
                                            std::optional<model::Stage> beneath, std::uint64_t most,
                                            const model::Report& report) override {
    ImageOrder order{.tenant = tenant_, .beneath = std::move(beneath), .max_bytes = most};
    for (const std::string& layer : layers) order.layers.push_back(folder_ / layer);
    return convert_image(storage_, std::move(order), *hold_, report);
  }

  Task<> boot(model::Shape shape, const model::Report& report) override {
    hold_->add(shape.source.image);
    return sys::race(await_boot(shop_.templates_, shape), follow_boot(shop_.templates_, shape, report));
  }

  Task<> clear_files() override {
    co_await storage_.bulk.run([&] { fs::remove_all(folder_); });
  }

  Task<> close() override {
    co_await clear_files();
    hold_.reset();
  }

 private:
  LocalWorkshop& shop_;
  Storage& storage_;
  std::string tenant_;
  std::string build_id_;
  fs::path folder_;
  std::shared_ptr<blob::Holds::Hold> hold_;
};

LocalWorkshop::LocalWorkshop(Storage& storage, egress::Gateways& gateways, Templates& templates,
                             WarmPool& pool)
    : storage_(storage),
      gateways_(gateways),
      templates_(templates),
      pool_(pool),
      uploads_(storage.transferring, storage.host.settings.workshop_folder / "uploads"),
      benches_folder_(storage.host.settings.workshop_folder / "builds") {
  fs::remove_all(benches_folder_);
  sys::make_private_directory(storage.host.settings.workshop_folder);
}

Task<> LocalWorkshop::put_upload(std::string tenant, std::string key, model::ByteSource bytes,
                                 std::uint64_t most) {
  co_await uploads_.put(tenant, std::move(key), std::move(bytes), most);
}

Task<bool> LocalWorkshop::has_upload(std::string tenant, std::string key) {
  co_return co_await storage_.host.workers.run([&] { return uploads_.find(tenant, key).has_value(); });
}

std::shared_ptr<model::Workbench> LocalWorkshop::open_workbench(std::string tenant, std::string build_id) {
  return std::make_shared<Bench>(*this, std::move(tenant), std::move(build_id));
}

void LocalWorkshop::forget(const std::string& image) {
  pool_.forget(image);
  templates_.forget(image);
}

void LocalWorkshop::survey_uploads(model::Removal removal, model::StorageSurvey& survey) const {
  uploads_.expire(kUploadLife, false);
  if (removal == model::Removal::garbage) return;
  const std::uint64_t bytes = uploads_.expire(0s, removal == model::Removal::nothing);
  if (bytes == 0) return;
  survey.use[model::StorageKind::uploads].add(bytes);
  survey.reclaimable.push_back({model::StorageKind::uploads, "files sent for builds", bytes});
}

}  // namespace paddock::node
