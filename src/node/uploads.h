#pragma once

#include "model/guest.h"
#include "sys/files.h"
#include "sys/workers.h"

namespace paddock::node {

// Files that tenants send ahead of their builds. They are not synced: after a power cut, they are sent again.
class Uploads {
 public:
  // Blocks, to clear what an earlier server left.
  Uploads(sys::Workers& workers, fs::path folder);

  // `most` is for all of the tenant's together. It replaces one that has the same key.
  Task<> put(const std::string& tenant, std::string key, model::ByteSource bytes, std::uint64_t most);

  Task<> remove_all(const std::string& tenant);

  // The rest block. Looking for one counts as a use.
  std::optional<fs::path> find(const std::string& tenant, const std::string& key) const;
  // Returns the bytes of those that were last used so long ago, and removes them unless `dry_run`.
  std::uint64_t expire(Duration age, bool dry_run) const;

 private:
  fs::path folder_of(const std::string& tenant) const;

  sys::Workers& workers_;
  fs::path folder_;
  // By tenant: the bytes of uploads that are in progress, or have ended since the first of those began.
  std::map<std::string, std::weak_ptr<std::uint64_t>> arriving_;
};

// The file appears only when it is whole, and if its name is a digest, only if that fits.
Task<> receive_file(sys::Workers& workers, fs::path path, model::ByteSource bytes, std::uint64_t most);

}  // namespace paddock::node
