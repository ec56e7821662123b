#include "image/debian_root.h"

#include "image/ext4.h"
#include "image/kernel.h"
#include "image/layers.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::image {
namespace {

constexpr std::uint64_t kMaxBuiltInSize = 16 * kGiB;

const Node& node_at(const Node& folder, std::string_view path) {
  const Node* node = &folder;
  for (const std::string_view name : sys::split(path, '/')) {
    const auto child = node->children.find(name);
    if (child == node->children.end()) throw Error(ErrorKind::internal, "no {} arrived", path);
    node = child->second.node.get();
  }
  return *node;
}

void archive_tree(ArchiveWriter& archive, const std::string& path, const Node& node,
                  const BlockStore& store) {
  if (!node.is_folder() && !S_ISREG(node.metadata.mode)) return;
  archive.add(path, node.metadata.mode, store.read(node.content, node.size));
  for (const auto& [name, child] : node.children)
    archive_tree(archive, fmt::format("{}/{}", path, name), *child.node, store);
}

void extract_kernel(const Node& root, const BlockStore& store, const Image& image) {
  const auto read = [&](const std::string& path) {
    const Node& file = node_at(root, path);
    return store.read(file.content, file.size);
  };
  const auto& versions = node_at(root, "usr/lib/modules").children;
  if (versions.size() != 1) throw Error(ErrorKind::internal, "{} kernels arrived", versions.size());
  const std::string& version = versions.begin()->first;
  sys::write_file(image.kernel(), unpack_kernel(read("boot/vmlinuz-" + version)));
  const std::string folder = "usr/lib/modules/" + version + "/";
  fs::create_directory(image.modules());
  int position = 0;
  for (const std::string& module : boot_modules(read(folder + "modules.dep"))) {
    sys::write_file(image.modules() / fmt::format("{:02}-{}", ++position, fs::path(module).stem().native()),
                    decompress(read(folder + module)));
  }
}

// It has no entry for /lib, which is a folder in some images and a link in others.
void write_modules_layer(const Node& root, const BlockStore& store, const Image& image) {
  const sys::Fd file = sys::open_file(image.modules_layer(), O_WRONLY | O_CREAT, 0444);
  ArchiveWriter archive(file, ArchiveWriter::Format::tar);
  archive_tree(archive, "lib/modules", node_at(root, "usr/lib/modules"), store);
  archive.finish();
}

}  // namespace

void write_built_in(const BuiltInRecipe& recipe, const std::optional<Image>& beneath,
                    const TarReader::Source& root, const fs::path& folder) {
  Image image{.folder = folder, .manifest = recipe.manifest};
  sys::Sha256 digest;
  if (beneath) {
    // Not copies: both are in one folder of the cache.
    for (const auto part : {&Image::disk, &Image::kernel, &Image::modules}) {
      fs::copy(std::invoke(part, *beneath), std::invoke(part, image),
               fs::copy_options::recursive | fs::copy_options::create_hard_links);
    }
    digest.add(beneath->manifest.digest);
    image.manifest.layers = 1;
  }
  const fs::path own_disk = image.disks().back();
  const sys::Fd disk = sys::open_file(own_disk, O_RDWR | O_CREAT);
  BlockStore store(disk, kMaxBuiltInSize);
  FileTree tree(beneath.has_value());
  const bool is_whole = tree.apply(LayerReader(store, kMaxBuiltInSize).read([&] {
    const std::string_view piece = root();
    digest.add(piece);
    return piece;
  }));
  if (!is_whole) throw Error(ErrorKind::internal, "the layer lacks an entry for one of its folders");
  const std::shared_ptr<const Node> files = tree.finish();
  if (!beneath) extract_kernel(*files, store, image);
  if (recipe.has_modules_layer) write_modules_layer(*files, store, image);
  write_filesystem(*files, store);

  image.manifest.id = sys::random_hex(16);
  image.manifest.digest = "sha256:" + digest.finish_hex();
  sys::write_file(image.manifest_file(), sys::encode(image.manifest));
  // Jails run under other uids. The cache's own folder keeps other users out.
  for (const fs::path& file : {own_disk, image.kernel()}) fs::permissions(file, fs::perms(0444));
}

}  // namespace paddock::image
