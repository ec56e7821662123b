#pragma once

#include "blob/chunks.h"
#include "model/snapshot.h"
#include "sys/extents.h"

// What a snapshot is made of. docs/snapshots.md has the format.
namespace paddock::snapshot {

constexpr int kManifestVersion = 1;
// The stretch of an image that one page table covers.
constexpr std::uint64_t kTableSpan = 16 * kMiB;
constexpr std::uint32_t kPagesPerChunk = 256;

// A chunk that says where each page of its stretch is.
struct PageTable {
  std::string chunk;
  std::uint64_t bytes = 0;
  std::uint64_t pages = 0;
};
BOOST_DESCRIBE_STRUCT(PageTable, (), (chunk, bytes, pages))

// A chunk that holds pages.
struct DataChunk {
  std::uint64_t bytes = 0;
  std::int64_t pages = 0;
  std::int64_t used = 0;  // How many of the layer's pages are in it.
};
BOOST_DESCRIBE_STRUCT(DataChunk, (), (bytes, pages, used))

// The pages of a disk or of a memory that differ from what lies beneath. It shares with its parent whatever
// has not changed, and can be read without it.
struct Layer {
  std::uint64_t size = 0;
  std::map<std::string, PageTable> tables;  // By their stretch's number.
  std::map<std::string, DataChunk> chunks;  // By name.
};
BOOST_DESCRIBE_STRUCT(Layer, (), (size, tables, chunks))

struct Manifest {
  int version = kManifestVersion;
  Layer disk;
  std::optional<Layer> memory;
  // Small files, by what they are: a chunk each.
  std::map<std::string, blob::Chunk> files;
};
BOOST_DESCRIBE_STRUCT(Manifest, (), (version, disk, memory, files))

constexpr const char* kDevicesFile = "devices";
constexpr const char* kNamesFile = "names";

Manifest read_manifest(const blob::Chunks& chunks, const std::string& name);
// Every chunk that it needs but itself, with its size.
std::map<std::string, std::uint64_t> chunks_of(const Manifest& manifest);

// As it is stored, on a little-endian host.
struct PageEntry {
  using ChunkName = std::array<char, 16>;

  ChunkName chunk{};  // All zeros for a page of zeros, as is its fingerprint.
  sys::KeyedHash::Value fingerprint{};
  std::uint16_t page = 0;  // In the table's stretch.
  std::uint16_t slot = 0;  // In the chunk.

  bool operator==(const PageEntry&) const = default;
  bool is_zeros() const { return chunk == ChunkName{}; }
};

std::string to_text(const PageEntry::ChunkName& name);
PageEntry::ChunkName from_text(const std::string& chunk_name);
// In the order of their pages. None if the layer has no such table.
std::vector<PageEntry> read_table(const blob::Chunks& chunks, const Layer& layer, std::uint64_t number);
PageTable write_table(blob::ChunkWriter& writer, const std::vector<PageEntry>& entries);
std::vector<std::uint64_t> table_numbers(const Layer& layer);

}  // namespace paddock::snapshot
