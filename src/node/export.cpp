#include <fcntl.h>

#include "node/transfer.h"
#include "snapshot/archive.h"
#include "snapshot/load.h"

namespace paddock::node {
namespace {

using snapshot::ArchiveWriter;

model::Snapshot as_exported(model::Snapshot snapshot) {
  snapshot.tenant.clear();
  snapshot.state.manifest.clear();
  snapshot.state.origin.boot.reset();  // The file has all of the memory.
  return snapshot;
}

class Export final : public model::Download {
 public:
  // Blocks.
  Export(Storage& storage, const model::Snapshot& snapshot, bool with_template)
      : storage_(storage),
        chunks_(storage.repository, snapshot.tenant),
        hold_(storage.repository.holds),
        archive_(as_exported(snapshot), signing_key_of(storage)) {
    const snapshot::Manifest manifest = snapshot::read_manifest(chunks_, snapshot.state.manifest);
    // The snapshot may be deleted while it is being sent.
    for (const auto& [name, bytes] : snapshot::chunks_of(manifest)) hold_.add(chunks_.key_of(name));

    const model::Origin& origin = snapshot.state.origin;
    add_layer(kArchivedDisk, manifest.disk, std::nullopt);
    if (manifest.memory) add_layer(kArchivedMemory, *manifest.memory, origin.boot);
    for (const auto& [name, chunk] : manifest.files)
      add_file(name, sys::make_sealed_file("small", chunks_.read(chunk.name)));
    if (!with_template) return;
    const fs::path folder = storage.pins.locate(origin.image);
    for (const auto& file : fs::recursive_directory_iterator(folder)) {
      if (file.is_regular_file() && file != image::Image{folder}.modules_layer())
        add_file(kArchivedTemplate / file.path().lexically_relative(folder), sys::open_file(file, O_RDONLY));
    }
  }

  Task<std::string> next() override {
    return storage_.transferring.run([this] { return archive_.next(); });
  }

 private:
  void add_layer(const char* name, const snapshot::Layer& layer, const std::optional<std::string>& boot) {
    const auto loader = std::make_shared<const snapshot::Loader>(chunks_, layer);
    std::vector<ArchiveWriter::Part> parts;
    if (boot) {
      sys::Fd booted = sys::open_file(storage_.pins.locate(boot) / kBootMemoryFile, O_RDONLY);
      const sys::Extents showing = sys::subtract(sys::data_extents(booted), loader->extents());
      parts = ArchiveWriter::parts_of(showing, sys::reader_of(std::move(booted)));
    }
    for (std::size_t index = 0; index < loader->parts(); ++index)
      parts.emplace_back([loader, index](const sys::Writer& write) { loader->load_part(index, write); });
    archive_.add_file({name, layer.size}, std::move(parts));
  }

  void add_file(const std::string& name, sys::Fd file) {
    const std::uint64_t size = sys::size_of(file);
    const sys::Extents extents = sys::intersect(sys::data_extents(file), {{0, size}});
    archive_.add_file({name, size}, ArchiveWriter::parts_of(extents, sys::reader_of(std::move(file))));
  }

  Storage& storage_;
  blob::Chunks chunks_;
  blob::Holds::Hold hold_;
  ArchiveWriter archive_;
};

}  // namespace

Task<std::shared_ptr<model::Download>> begin_export(Storage& storage, model::Snapshot snapshot,
                                                    bool with_template) {
  co_return co_await storage.transferring.run(
      [&] { return std::make_shared<Export>(storage, snapshot, with_template); });
}

}  // namespace paddock::node
