#include "snapshot/garbage.h"

#include <unordered_set>

#include "snapshot/manifest.h"
#include "sys/log.h"
#include "sys/workers.h"

namespace paddock::snapshot {

Sweep sweep(blob::Repository& repository, const blob::Holds::Collection& collection,
            const std::vector<model::Needs>& needs, bool removing) {
  // By hash, to be small. Keys that collide only keep a piece of garbage.
  const std::hash<std::string> hash;
  std::unordered_set<std::size_t> needed;
  std::set<std::string> spared_spaces;
  for (const model::Needs& need : needs) {
    if (!need.manifest) continue;
    sys::throw_if_cancelled();
    const blob::Chunks chunks(repository, need.tenant);
    needed.insert(hash(chunks.key_of(*need.manifest)));
    try {
      for (const auto& [name, bytes] : chunks_of(read_manifest(chunks, *need.manifest)))
        needed.insert(hash(chunks.key_of(name)));
    } catch (const Error& error) {
      // The key or the file may yet be put right, and nobody knows what it would need then.
      if (spared_spaces.insert(chunks.space()).second)
        log::warning("no chunk of tenant {} is freed while a snapshot cannot be read: {}", need.tenant,
                     error.what());
    }
  }

  Sweep result;
  repository.store->list([&](const std::string& key, std::uint64_t size) {
    sys::throw_if_cancelled();
    bool is_garbage = false;
    if (!needed.contains(hash(key)) && !spared_spaces.contains(key.substr(0, key.find('/')))) {
      collection.unless_held(key, [&] {
        is_garbage = true;
        if (removing) repository.store->remove(key);
      });
    }
    (is_garbage ? result.garbage : result.kept).add(size);
  });
  return result;
}

}  // namespace paddock::snapshot
