#include "blob/chunks.h"

#include "blob/compression.h"
#include "sys/error.h"
#include "sys/ids.h"

namespace paddock::blob {
namespace {

constexpr std::string_view kChunkFormat = "\x01";
constexpr std::size_t kMaxBlobSize = kMaxChunkSize + 2 * kMiB;

}  // namespace

Chunks::Chunks(Repository& repository, const std::string& tenant)
    : repository_(repository),
      // Not by the key: under a wrong one, the tenant's chunks would seem to be nobody's, and be collected.
      space_(sys::sha256_hex(tenant).substr(0, 16)),
      tenant_key_(sys::hmac_sha256(repository.master_key, "tenant " + tenant)),
      cipher_key_(derive_key("cipher")) {}

Chunks::Found Chunks::find(const std::string& name) const {
  std::optional<std::string> blob;
  try {
    blob = repository_.store->get(key_of(name), kMaxBlobSize);
  } catch (const Error& error) {
    if (error.cause() != EIO) throw;
    return {.problem = "cannot be read from the disk"};
  }
  if (!blob) return {.problem = "is missing"};
  Found found{.bytes = blob->size(), .problem = "is damaged, or was stored under another snapshots.key"};
  if (!blob->starts_with(kChunkFormat)) return found;
  if (const auto frame = sys::decrypt(cipher_key_, std::string_view(*blob).substr(kChunkFormat.size()), name))
    found.content = decompress(*frame, kMaxChunkSize);
  if (found.content) repository_.damaged.set(key_of(name), false);
  return found;
}

std::string Chunks::read(const std::string& name) const {
  Found found = find(name);
  if (found.content) return std::move(*found.content);
  const std::string key = key_of(name);
  repository_.damaged.set(key, true);
  throw Error(ErrorKind::failed_precondition, "the chunk {} {}", key, found.problem)
      .with("reason", "chunk_damaged")
      .with("chunk", key);
}

bool Chunks::seems_whole(const Chunk& chunk) const {
  const std::string key = key_of(chunk.name);
  return !repository_.damaged.contains(key) && repository_.store->size_of(key) == chunk.bytes;
}

ChunkWriter::ChunkWriter(const Chunks& chunks, Holds::Hold& hold)
    : chunks_(chunks),
      hold_(hold),
      hash_key_(chunks.derive_key("chunk hash")),
      name_key_(chunks.derive_key("chunk name")),
      batch_(chunks.repository_.store->begin(chunks.space())) {}

Chunk ChunkWriter::write(std::string_view content) {
  if (content.size() > kMaxChunkSize) throw Error(ErrorKind::too_large, "a chunk would be too large");
  const sys::KeyedHash::Value hash = sys::KeyedHash(hash_key_).of(content);
  const std::string name = sys::to_hex(sys::hmac_sha256(name_key_, {hash.data(), hash.size()}).substr(0, 16));
  const std::string key = chunks_.key_of(name);
  hold_.add(key);

  // One that is there is used only if it is whole, and is otherwise mended.
  if (const Chunks::Found stored = chunks_.find(name); stored.content) return {name, stored.bytes};
  const std::string blob = sys::encrypt(chunks_.cipher_key_, compress(content), name, kChunkFormat);
  std::unique_lock lock(mutex_);
  if (added_.insert(name).second) {
    added_bytes_ += blob.size();
    lock.unlock();
    batch_->put(key, blob);
  }
  return {name, blob.size()};
}

}  // namespace paddock::blob
