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
constexpr std::uint64_t kUsualTemplateSize =
    128 * kGiB;  // Allowed whatever the limit on disks. Most of it is holes.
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
      base = co_await image::get_built_in(host.loop, host.workers, host.settings.cache_folder,
                                          model::kBaseTemplate, unseen);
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

  static bool is_template_disk(const std::string& name) {
    const image::Image fullest{.folder = kArchivedTemplate, .manifest = {.layers = image::kMaxLayers}};
    return std::ranges::any_of(fullest.disks(), [&](const fs::path& disk) { return disk.native() == name; });
  }

  // Empty for a name that no archive has.
  std::optional<std::uint64_t> size_limit_of(const std::string& name) const {
    const image::Image image{.folder = kArchivedTemplate};
    const std::string module = fs::path(name).filename();
    if (name == kArchivedDisk) return snapshot_.state.origin.size.disk_mib * kMiB;
    if (name == kArchivedMemory) return snapshot_.state.origin.size.memory_mib * kMiB;
    if (name == snapshot::kDevicesFile || name == snapshot::kNamesFile) return kMaxSmallFileSize;
    if (name == image.manifest_file().native()) return kMaxSmallFileSize;
    if (is_template_disk(name)) return std::max(kUsualTemplateSize, largest_.disk_mib * kMiB);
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
      if (is_template_disk(name)) template_disks_[files_.size() - 1] = fmt::format("{} {}", name, file_size);
    }
    require_of_archive(fs::exists(spool_->path() / kArchivedDisk), "has no disk");
  }

  void on_data(std::size_t file, std::uint64_t offset, std::string_view data) {
    // A small file can unpack to a great deal, and no rate limit stands in its way.
    if (is_short_of_room(spool_->path()))
      throw Error(ErrorKind::no_capacity, "the host's disk is too full for an import")
          .with("reason", "host_disk_full");
    sys::writer_to(files_[file])(offset, data);
    if (!template_disks_.contains(file)) return;
    template_hash_.add(fmt::format("{} {} {} ", file, offset, data.size()));
    template_hash_.add(data);
  }

  // A VMM believes its snapshot and its kernel, so of a stranger's file only the disks are kept.
  void distrust(const image::Image& base) {
    model::Origin& origin = snapshot_.state.origin;
    snapshot_.state.has_memory = false;
    origin.fit = {};
    fs::remove(spool_->path() / snapshot::kNamesFile);
    if (template_disks_.empty()) {
      require_of_archive(origin.image == pin_name_of(base),
                         "needs a template that this server does not have (export it with its template)");
      origin.template_digest = base.manifest.digest;
      return;
    }
    image::Image image = spooled_template();
    try {
      const auto theirs = sys::decode<image::Manifest>(sys::read_file(image.manifest_file()));
      model::validate(theirs.defaults);
      require_of_archive(theirs.layers + 1 == template_disks_.size(), "has other disks");
      image.manifest = {.layers = theirs.layers, .defaults = theirs.defaults};
      for (const fs::path& disk : image.disks()) require_of_archive(fs::exists(disk), "lacks a disk");
    } catch (const Error& error) {
      require_of_archive(false, fmt::format("has no proper manifest for its template: {}", error.what()));
    }
    for (const auto& [number, disk] : template_disks_)
      template_hash_.add(fmt::format("{} {} ", number, disk));
    template_hash_.add(base.manifest.id + sys::encode(image.manifest));
    image.manifest.id = template_hash_.finish_hex();
    origin.image = "imported-" + image.manifest.id;
    origin.template_digest = image.manifest.digest = "sha256:" + image.manifest.id;
    sys::write_file(image.manifest_file(), sys::encode(image.manifest));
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
      if (error.detail("reason") != "template_missing" || template_disks_.empty()) throw;
    }
    const image::Image image = spooled_template();
    for (const auto& [number, disk] : template_disks_)
      fs::permissions(sys::path_of(files_[number]), fs::perms(0444));
    fs::permissions(image.kernel(), fs::perms(0444));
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
  std::map<std::size_t, std::string>
      template_disks_;  // Their names and sizes, by their numbers among the files.
  sys::Sha256 template_hash_;
};

}  // namespace

std::shared_ptr<model::Upload> begin_import(Storage& storage, std::string tenant, model::Size largest) {
  return std::make_shared<Import>(storage, std::move(tenant), largest);
}

}  // namespace paddock::node
