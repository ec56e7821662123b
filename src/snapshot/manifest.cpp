#include "snapshot/manifest.h"

#include <cstring>

#include "sys/ids.h"

namespace paddock::snapshot {

static_assert(sizeof(PageEntry) == 36 && std::endian::native == std::endian::little);

Manifest read_manifest(const blob::Chunks& chunks, const std::string& name) {
  const json::value text = sys::parse_json(chunks.read(name));
  if (const int version = sys::from_json<int>(text.at("version")); version != kManifestVersion) {
    throw Error(ErrorKind::failed_precondition,
                "the snapshot has format {}, and this Paddock knows only {} (upgrade Paddock)", version,
                kManifestVersion);
  }
  return sys::from_json<Manifest>(text);
}

std::map<std::string, std::uint64_t> chunks_of(const Manifest& manifest) {
  std::map<std::string, std::uint64_t> all;
  const auto add = [&](const Layer& layer) {
    for (const auto& [number, table] : layer.tables) all[table.chunk] = table.bytes;
    for (const auto& [name, chunk] : layer.chunks) all[name] = chunk.bytes;
  };
  add(manifest.disk);
  if (manifest.memory) add(*manifest.memory);
  for (const auto& [file, chunk] : manifest.files) all[chunk.name] = chunk.bytes;
  return all;
}

std::string to_text(const PageEntry::ChunkName& name) { return sys::to_hex({name.data(), name.size()}); }

PageEntry::ChunkName from_text(const std::string& chunk_name) {
  PageEntry::ChunkName name{};
  sys::from_hex(chunk_name).value().copy(name.data(), name.size());
  return name;
}

std::vector<PageEntry> read_table(const blob::Chunks& chunks, const Layer& layer, std::uint64_t number) {
  const auto table = layer.tables.find(std::to_string(number));
  if (table == layer.tables.end()) return {};
  const std::string bytes = chunks.read(table->second.chunk);
  std::vector<PageEntry> entries(bytes.size() / sizeof(PageEntry));
  std::memcpy(entries.data(), bytes.data(), entries.size() * sizeof(PageEntry));
  return entries;
}

PageTable write_table(blob::ChunkWriter& writer, const std::vector<PageEntry>& entries) {
  const blob::Chunk chunk =
      writer.write({reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(PageEntry)});
  return {chunk.name, chunk.bytes, entries.size()};
}

std::vector<std::uint64_t> table_numbers(const Layer& layer) {
  std::vector<std::uint64_t> numbers;
  numbers.reserve(layer.tables.size());
  for (const auto& [number, table] : layer.tables) numbers.push_back(std::stoull(number));
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace paddock::snapshot
