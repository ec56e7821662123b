#pragma once

#include <set>

#include "blob/damage.h"
#include "blob/holds.h"
#include "blob/store.h"
#include "sys/crypto.h"
#include "sys/files.h"
#include "sys/json.h"

// Content-addressed, compressed and encrypted pieces of data. docs/snapshots.md has the format. It all
// blocks, and any number of threads may call at once.
namespace paddock::blob {

constexpr std::size_t kMaxChunkSize = 256 * kMiB;

// What every tenant's chunks are kept in.
struct Repository {
  std::unique_ptr<Store> store;
  std::string master_key;
  DamageList damaged;
  Holds holds{};
};

struct Chunk {
  std::string name;         // 32 hexadecimal digits.
  std::uint64_t bytes = 0;  // As stored.
};
BOOST_DESCRIBE_STRUCT(Chunk, (), (name, bytes))

// One tenant's. Another's have other names for the same content, and other keys.
class Chunks {
 public:
  Chunks(Repository& repository, const std::string& tenant);

  // Throws if it is missing or damaged, with its name as the detail "chunk".
  std::string read(const std::string& name) const;
  // Without reading it: it is there, has its size, and has not failed a check.
  bool seems_whole(const Chunk& chunk) const;

  // The folder or prefix of them all.
  const std::string& space() const { return space_; }
  std::string key_of(const std::string& name) const { return space_ + "/" + name; }
  // A secret of this tenant's, for another use.
  std::string derive_key(std::string_view purpose) const { return sys::hmac_sha256(tenant_key_, purpose); }

 private:
  friend class ChunkWriter;

  struct Found {
    std::optional<std::string> content;
    std::uint64_t bytes = 0;
    std::string_view problem;  // If there is no content.
  };

  Found find(const std::string& name) const;

  Repository& repository_;
  std::string space_;
  std::string tenant_key_;
  std::string cipher_key_;
};

class ChunkWriter {
 public:
  // `hold` keeps what is written from being collected.
  ChunkWriter(const Chunks& chunks, Holds::Hold& hold);

  Chunk write(std::string_view content);
  void commit() { batch_->commit(); }
  // What the store did not have before.
  std::uint64_t added_bytes() const { return added_bytes_; }

 private:
  const Chunks& chunks_;
  Holds::Hold& hold_;
  std::string hash_key_;
  std::string name_key_;
  std::unique_ptr<Store::Batch> batch_;
  std::mutex mutex_;
  std::set<std::string> added_;
  std::uint64_t added_bytes_ = 0;
};

}  // namespace paddock::blob
