#pragma once

#include "blob/holds.h"
#include "image/image.h"
#include "model/snapshot.h"

namespace paddock::node {

// What is in a boot snapshot's folder.
constexpr const char* kBootMemoryFile = "memory";
constexpr const char* kBootIdFile = "id";
constexpr const char* kBootOwnerFile = "owner";  // The path of a tenant's image, with which it goes.
constexpr const char* kBootSnapshotsFolder = "snapshots";

std::string pin_name_of(const image::Image& image);
// Empty unless `folder` is a whole entry of the cache.
std::optional<std::string> pin_name_of_entry(const fs::path& folder);
// The templates and boot snapshots in the cache.
std::vector<fs::path> cache_entries(const fs::path& cache_folder);
// Hard links where it can. `to` is made.
void link_or_copy(const fs::path& from, const fs::path& to);

// The entries of the cache that sandboxes and snapshots lie on, kept where clearing the cache cannot reach
// them. A pin is a folder of hard links, or of copies if the cache is on another filesystem. It all blocks.
class Pins {
 public:
  // Clears what a crash has left.
  Pins(fs::path folder, fs::path cache_folder);

  const fs::path& folder() const { return folder_; }

  // Copying takes time and room, so unless `may_copy` it is left for later.
  void pin(const model::Origin& origin, blob::Holds::Hold& hold, bool may_copy) const;
  // The pin, or else the cache's entry. Throws if there is neither.
  fs::path locate(const std::optional<std::string>& name) const;

  image::Image open_image(const std::optional<std::string>& name) const;

  // A name for a folder in which to put a pin together.
  fs::path new_draft() const;
  // Leaves the draft where it is if that pin exists.
  void publish(const fs::path& draft, const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  fs::path folder_;
  fs::path cache_folder_;
};

}  // namespace paddock::node
