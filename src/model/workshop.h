#pragma once

#include "model/guest.h"
#include "model/template.h"

namespace paddock::model {

// A template at one size. The usual one is the default.
struct Shape {
  TemplateSource source;
  Size size;

  auto operator<=>(const Shape& other) const {
    return std::tie(source.image, size) <=> std::tie(other.source.image, other.size);
  }
  bool operator==(const Shape& other) const { return std::is_eq(*this <=> other); }
};

struct PoolTarget {
  Shape shape;
  std::size_t min_ready = 0;
  std::size_t max_ready = 0;
};

// Says what long work is doing now.
using Report = std::function<void(std::string_view)>;

// One build's work on a node. What it has made is safe from collection until it is closed. `most` is in
// bytes.
class Workbench {
 public:
  virtual ~Workbench() = default;

  // Makes the tenant's uploads the build's own files, so that they last while it waits.
  virtual Task<> take_uploads(std::vector<std::string> keys) = 0;
  // Throws if a key that is a digest does not fit the bytes.
  virtual Task<> put_file(std::string key, ByteSource bytes, std::uint64_t most) = 0;
  virtual Task<ByteSource> read_file(std::string key) = 0;

  // Made first, if need be.
  virtual Task<Stage> built_in(std::string name, const Report& report) = 0;
  // Keeps an earlier one from being collected. False if it is too late.
  virtual Task<bool> keep(Stage stage) = 0;
  // The digest that the reference stands for now. That also proves the right to fetch it.
  virtual Task<std::string> look_up(FromRegistry image, NetworkPolicy network) = 0;
  // Its blobs become the build's files. Returns its manifest.
  virtual Task<std::string> pull(FromRegistry image, std::string digest, NetworkPolicy network,
                                 std::uint64_t most, const Report& report) = 0;
  // Makes an image of those files. Empty if they cannot lie on `beneath`, and must be flattened with its
  // layers.
  virtual Task<std::optional<Stage>> convert(std::vector<std::string> layers, std::optional<Stage> beneath,
                                             std::uint64_t most, const Report& report) = 0;
  // Boots it and starts its apps, unless that is in the cache.
  virtual Task<> boot(Shape shape, const Report& report) = 0;

  virtual Task<> clear_files() = 0;
  // Comes last, however it went.
  virtual Task<> close() = 0;
};

// The part of a node that makes templates, and keeps them ready.
class Workshop {
 public:
  virtual ~Workshop() = default;

  // Uploads are kept for an hour after their last use. One whose key is a digest is checked.
  virtual Task<> put_upload(std::string tenant, std::string key, ByteSource bytes, std::uint64_t most) = 0;
  virtual Task<bool> has_upload(std::string tenant, std::string key) = 0;
  virtual Task<> remove_uploads(std::string tenant) = 0;
  virtual std::shared_ptr<Workbench> open_workbench(std::string tenant, std::string build_id) = 0;

  // Unknown until that built-in template has been made.
  virtual std::optional<std::string> digest_of(const std::string& built_in) const = 0;
  // Replaces all earlier ones.
  virtual void set_pool_targets(std::vector<PoolTarget> targets) = 0;
  virtual std::size_t ready_in_pool(const Shape& shape) const = 0;
  // Nothing is to be kept ready of this image, until it is asked for again.
  virtual void forget(const std::string& image) = 0;
};

}  // namespace paddock::model
