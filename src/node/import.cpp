#include <fcntl.h>
#include <unistd.h>

#include "image/built_in.h"
#include "model/limits.h"
#include "node/resources.h"
#include "node/transfer.h"
#include "snapshot/archive.h"
#include "snapshot/save.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

constexpr std::size_t kMaxArchivedFiles = 128;
constexpr std::uint64_t kUsualTemplateSize = 4 * kGiB;  // Allowed whatever the limit on disks.
constexpr std::uint64_t kMaxKernelSize = 256 * kMiB;
constexpr std::uint64_t kMaxSmallFileSize = 16 * kMiB;

void require_of_archive(bool holds, std::string_view problem) {
  if (!holds) throw Error(ErrorKind::invalid, "the snapshot's file {}", problem);
}

// The file is spooled beside the pins, and nothing of it is believed before its last byte.
class Import final : public model::Upload {
 public:
  Import(Storage& storage, std::string tenant, model::Size largest)
      : storage_(storage),
        tenant_(std::move(tenant)),
        largest_(largest),
        reader_({std::bind_front(&Import::on_header, this), std::bind_front(&Import::on_data, this)},
                signing_key_of(storage)) {}

  Task<> write(std::string bytes) override {
    co_await storage_.transferring.run([&] { reader_.feed(bytes); });
  }

  Task<model::Imported> finish() override {
    const bool is_signed = reader_.finish();
    Host& host = storage_.host;
    std::optional<image::Image> base;
    const image::Progress unseen = [](std::string_view) {};
    if (!is_signed)
      base = co_await image::get_base_image(host.loop, host.workers, host.settings.cache_folder, unseen);
    const auto hold = storage_.new_hold();
    co_await storage_.transferring.run([&] {
      if (base) distrust(*base);
      pin_template(*hold);
      store(*hold);
    });
    co_return model::Imported{snapshot_, is_signed, hold};
  }

  Task<> close() override {
    co_await storage_.transferring.run([this] {
      files_.clear();
      spool_.reset();
    });
  }

 private:
  image::Image spooled_template() const { return {.folder = spool_->path() / kArchivedTemplate}; }

  // Empty for a name that no archive has.
  std::optional<std::uint64_t> size_limit_of(const std::string& name) const {
    const image::Image image{.folder = kArchivedTemplate};
    const std::string module = fs::path(name).filename();
    if (name == kArchivedDisk) return snapshot_.state.origin.size.disk_mib * kMiB;
    if (name == kArchivedMemory) return snapshot_.state.origin.size.memory_mib * kMiB;
    if (name == snapshot::kDevicesFile || name == snapshot::kNamesFile) return kMaxSmallFileSize;
    if (name == image.manifest_file().native()) return 64 * kKiB;
    if (name == image.disk().native()) return std::max(kUsualTemplateSize, largest_.disk_mib * kMiB);
    const bool is_module = name == (image.modules() / module).native() && !module.empty() &&
                           module[0] != '.' && module.size() < 100 && sys::is_word(module, "._-");
    if (name == image.kernel().native()) return kMaxKernelSize;
    if (is_module) return kMaxSmallFileSize;
    return std::nullopt;
  }

  void on_header(const snapshot::ArchiveHeader& header) {
    snapshot_ = header.snapshot;
    const model::Size& size = snapshot_.state.origin.size;
    model::resolve_size({size.cpus, size.memory_mib, size.disk_mib}, largest_);
    require_of_archive(header.files.size() <= kMaxArchivedFiles, "lists too many files");
    spool_.emplace(storage_.pins.new_draft());
    fs::create_directories(spooled_template().modules());
    for (const auto& [name, file_size] : header.files) {
      const std::optional<std::uint64_t> limit = size_limit_of(name);
      require_of_archive(limit && file_size <= *limit && !fs::exists(spool_->path() / name),
                         fmt::format("lists {}, which does not belong there at that size", sys::quote(name)));
      const sys::Fd& file = files_.emplace_back(sys::open_file(spool_->path() / name, O_RDWR | O_CREAT));
      sys::check(::ftruncate(file.get(), static_cast<off_t>(name == kArchivedDisk ? *limit : file_size)),
                 "size a file");
      if (spool_->path() / name == spooled_template().disk()) template_number_ = files_.size() - 1;
    }
    require_of_archive(fs::exists(spool_->path() / kArchivedDisk), "has no disk");
  }

  void on_data(std::size_t file, std::uint64_t offset, std::string_view data) {
    // A small file can unpack to a great deal, and no rate limit stands in its way.
    if (is_short_of_room(spool_->path()))
      throw Error(ErrorKind::no_capacity, "the host's disk is too full for an import")
          .with("reason", "host_disk_full");
    sys::writer_to(files_[file])(offset, data);
    if (file != template_number_) return;
    template_hash_.add(fmt::format("{} {} ", offset, data.size()));
    template_hash_.add(data);
  }

  // A VMM believes its snapshot and its kernel, so of a stranger's file only the disks are kept.
  void distrust(const image::Image& base) {
    model::Origin& origin = snapshot_.state.origin;
    snapshot_.state.has_memory = false;
    origin.fit = {};
    fs::remove(spool_->path() / snapshot::kNamesFile);
    if (!template_number_) {
      require_of_archive(origin.image == pin_name_of(base),
                         "needs a template that this server does not have (export it with its template)");
      origin.template_digest = base.manifest.digest;
      return;
    }
    const image::Image image = spooled_template();
    image::Manifest manifest;
    try {
      manifest = sys::decode<image::Manifest>(sys::read_file(image.manifest_file()));
      model::validate(model::Command{.argv = {"true"}, .user = manifest.default_user});
    } catch (const Error& error) {
      require_of_archive(false, fmt::format("has no proper manifest for its template: {}", error.what()));
    }
    template_hash_.add(fmt::format("{} {} {}", fs::file_size(image.disk()), base.id, manifest.default_user));
    const std::string hash = template_hash_.finish_hex();
    origin.image = "imported-" + hash;
    origin.template_digest = "sha256:" + hash;
    manifest = {.digest = *origin.template_digest, .default_user = manifest.default_user};
    sys::write_file(image.manifest_file(), sys::encode(manifest));
    for (const auto part : {&image::Image::kernel, &image::Image::modules}) {
      fs::remove_all((image.*part)());
      link_or_copy((base.*part)(), (image.*part)());
    }
  }

  void pin_template(blob::Holds::Hold& hold) {
    model::Origin& origin = snapshot_.state.origin;
    origin.boot.reset();
    hold.add(origin.image.value());
    try {
      storage_.pins.pin(origin, hold, true);
      return;
    } catch (const Error& error) {
      if (error.detail("reason") != "template_missing" || !template_number_) throw;
    }
    const image::Image image = spooled_template();
    for (const fs::path& file : {image.disk(), image.kernel()}) fs::permissions(file, fs::perms(0444));
    storage_.pins.publish(image.folder, *origin.image);
  }

  void store(blob::Holds::Hold& hold) {
    const blob::Chunks chunks(storage_.repository, tenant_);
    const snapshot::Baseline nothing(chunks, {});
    const auto pages_of = [&](const char* name) {
      return snapshot::pages_in(sys::open_file(spool_->path() / name, O_RDONLY));
    };
    snapshot::Saver saver(chunks, hold);
    snapshot::Manifest manifest;
    if (snapshot_.state.has_memory) {
      manifest.memory = saver.save_memory(pages_of(kArchivedMemory), nothing);
      manifest.files[snapshot::kDevicesFile] =
          saver.save_file(sys::read_file(spool_->path() / snapshot::kDevicesFile));
    }
    manifest.disk = saver.save_disk(pages_of(kArchivedDisk), nothing);
    if (const auto names = sys::read_file_if_exists(spool_->path() / snapshot::kNamesFile))
      manifest.files[snapshot::kNamesFile] = saver.save_file(*names);
    snapshot_.state = saver.finish(manifest, snapshot_.state.origin);
    snapshot_.state.moment = sys::random_hex(8);
  }

  Storage& storage_;
  std::string tenant_;
  model::Size largest_;
  snapshot::ArchiveReader reader_;
  model::Snapshot snapshot_;
  std::optional<sys::TemporaryFolder> spool_;
  std::vector<sys::Fd> files_;
  std::optional<std::size_t> template_number_;  // Of its disk, among the files.
  sys::Sha256 template_hash_;
};

}  // namespace

std::shared_ptr<model::Upload> begin_import(Storage& storage, std::string tenant, model::Size largest) {
  return std::make_shared<Import>(storage, std::move(tenant), largest);
}

}  // namespace paddock::node
