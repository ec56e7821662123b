#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace paddock::blob {

// Immutable byte strings, by key. A key is "SPACE/NAME", both in hexadecimal. Every call blocks, and any
// number of threads may call at once.
class Store {
 public:
  // A blob appears whole or not at all, at the latest with `commit`.
  class Batch {
   public:
    virtual ~Batch() = default;
    // In place of any that has this key.
    virtual void put(const std::string& key, std::string_view bytes) = 0;
    // Returns when all that was put, or seen by `get`, survives a power cut.
    virtual void commit() = 0;
  };

  using Visitor = std::function<void(const std::string& key, std::uint64_t size)>;

  virtual ~Store() = default;

  virtual std::unique_ptr<Batch> begin(const std::string& space) = 0;
  // Empty if it is absent. No more than `limit` bytes are read.
  virtual std::optional<std::string> get(const std::string& key, std::size_t limit) = 0;
  virtual std::optional<std::uint64_t> size_of(const std::string& key) = 0;
  virtual void list(const Visitor& visit) = 0;
  virtual void remove(const std::string& key) = 0;
};

}  // namespace paddock::blob
