#include "image/layers.h"

#include <archive_entry.h>

#include <climits>
#include <numeric>

#include "image/decompressor.h"
#include "image/ext4.h"
#include "sys/workers.h"

namespace paddock::image {
namespace {

constexpr std::uint64_t kMaxText = 256 * kMiB;
constexpr std::uint64_t kCostOfAttribute = 100;  // In memory, beside its name and value.

bool is_kept_attribute(std::string_view name) {
  // Those would be orders to the guest's overlayfs.
  if (name.starts_with("trusted.overlay.")) return false;
  if (name == "system.posix_acl_access" || name == "system.posix_acl_default") return true;
  const std::string_view space = name.substr(0, name.find('.'));
  return (space == "user" || space == "security" || space == "trusted") && name.size() > space.size() + 1 &&
         name.size() <= XATTR_NAME_MAX;
}

std::uint32_t owner_id(std::int64_t id) {
  if (id < 0 || id >= UINT32_MAX) throw Error(ErrorKind::invalid, "{} is no user or group of Linux", id);
  return id;
}

template <class Work>
auto naming_the_layer(const LayerInput& layer, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    throw Error(ErrorKind::invalid, "the layer {} is damaged: {}", layer.name, error.what());
  }
}

}  // namespace

LayerReader::LayerReader(BlockStore& store, std::uint64_t max_bytes)
    : store_(store),
      bytes_(std::min(max_bytes, BlockStore::kMaxBytes),
             fmt::format("the image unpacks to more than {} MiB", max_bytes / kMiB)),
      entries_(kMaxEntries, fmt::format("the image's layers have more than {} entries", kMaxEntries)),
      text_(kMaxText,
            fmt::format("the image has more than {} MiB of names and attributes", kMaxText / kMiB)) {}

std::vector<Change> LayerReader::read(const TarReader::Source& source) {
  const TarReader::Source counted = [&] {
    const std::string_view piece = source();
    bytes_.take(piece.size());
    return piece;
  };
  TarReader tar(counted);
  BlockWriter writer(store_);
  std::vector<Change> changes;
  while (archive_entry* entry = tar.next()) changes.push_back(read_entry(entry, tar, writer));
  writer.flush();
  while (!counted().empty()) {  // A checksum comes last.
  }
  return changes;
}

Change LayerReader::read_entry(archive_entry* entry, TarReader& tar, BlockWriter& writer) {
  entries_.take(1);
  Change change{.path = normal_path(keep_path(archive_entry_pathname(entry)))};
  if (const char* original = archive_entry_hardlink(entry)) {
    change.original = normal_path(keep_path(original));
    return change;
  }
  change.node = std::make_shared<Node>(Node{.metadata = read_metadata(entry)});
  Node& node = *change.node;
  switch (node.metadata.mode & S_IFMT) {
    case S_IFREG:
      if (archive_entry_sparse_count(entry) > 0) bytes_.take(archive_entry_size(entry));
      node.content = writer.add([&](std::span<char> block) {
        const std::size_t count = tar.read(block).size();
        node.size += count;
        if (node.size > static_cast<std::uint64_t>(archive_entry_size(entry)))
          throw Error(ErrorKind::invalid, "{} is longer than it says", sys::quote(change.path));
        return count;
      });
      node.size = archive_entry_size(entry);  // It may end in a hole.
      break;
    case S_IFLNK:
      node.target = keep_path(archive_entry_symlink(entry));
      break;
    case S_IFCHR:
    case S_IFBLK:
      node.device = archive_entry_rdev(entry);
      break;
    case S_IFDIR:
    case S_IFIFO:
      break;
    default:
      throw Error(ErrorKind::invalid, "{} is of an unknown type", sys::quote(change.path));
  }
  return change;
}

std::string LayerReader::keep_path(const char* path) {
  const std::string_view text = path != nullptr ? path : "";
  if (text.empty()) throw Error(ErrorKind::invalid, "an entry lacks its name or its target");
  if (text.size() >= PATH_MAX) throw Error(ErrorKind::invalid, "the path {} is too long", sys::quote(text));
  text_.take(text.size());
  return std::string(text);
}

Metadata LayerReader::read_metadata(archive_entry* entry) {
  Metadata metadata{.mode = archive_entry_mode(entry) & (S_IFMT | ALLPERMS),
                    .uid = owner_id(archive_entry_uid(entry)),
                    .gid = owner_id(archive_entry_gid(entry)),
                    .modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}};
  if (S_ISLNK(metadata.mode)) metadata.mode = S_IFLNK | ACCESSPERMS;
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == 0) {
    if (!is_kept_attribute(name)) continue;
    text_.take(kCostOfAttribute + std::string_view(name).size() + size);
    metadata.attributes[name] = std::string_view(static_cast<const char*>(value), size);
  }
  return metadata;
}

bool write_layers(const std::vector<LayerInput>& layers, const sys::Fd& disk, bool is_layer,
                  std::uint64_t max_bytes) {
  BlockStore store(disk, max_bytes);
  LayerReader reader(store, max_bytes);
  // The largest first, so that the threads end together.
  std::vector<std::size_t> order(layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return sys::size_of(layers[i].file); });
  std::vector<std::vector<Change>> changes(layers.size());
  sys::for_each_in_parallel(layers.size(), [&](std::size_t turn) {
    const LayerInput& layer = layers[order[turn]];
    changes[order[turn]] = naming_the_layer(layer, [&] { return reader.read(decompressed(layer.file)); });
  });

  FileTree tree(is_layer);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (!naming_the_layer(layers[i], [&] { return tree.apply(std::move(changes[i])); })) return false;
  }
  write_filesystem(*tree.finish(), store);
  return true;
}

}  // namespace paddock::image
