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

std::optional<std::string> Chunks::open(const std::string& name, std::string_view blob) const {
  if (!blob.starts_with(kChunkFormat)) return std::nullopt;
  const auto frame = sys::decrypt(cipher_key_, blob.substr(kChunkFormat.size()), name);
  return frame ? decompress(*frame, kMaxChunkSize) : std::nullopt;
}

std::string Chunks::read(const std::string& name) const {
  const std::string key = key_of(name);
  std::string problem = "is missing";
  try {
    if (const auto blob = repository_.store->get(key, kMaxBlobSize)) {
      if (auto content = open(name, *blob)) return std::move(*content);
      problem = "is damaged, or was stored under another snapshots.key";
    }
  } catch (const Error& error) {
    if (error.cause() != EIO) throw;
    problem = "cannot be read from the disk";
  }
  const std::scoped_lock lock(repository_.damage_mutex);
  repository_.damaged.insert(key);
  throw Error(ErrorKind::failed_precondition, "the chunk {} {}", key, problem)
      .with("reason", "chunk_damaged")
      .with("chunk", key);
}

bool Chunks::is_known_damaged(const std::string& name) const {
  const std::scoped_lock lock(repository_.damage_mutex);
  return !repository_.damaged.empty() && repository_.damaged.contains(key_of(name));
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
  Repository& repository = chunks_.repository_;
  hold_.add(key);

  // One that is there is used only if it is whole, and is otherwise mended.
  if (const auto stored = repository.store->get(key, kMaxBlobSize); stored && chunks_.open(name, *stored)) {
    const std::scoped_lock lock(repository.damage_mutex);
    repository.damaged.erase(key);
    return {name, stored->size()};
  }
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
