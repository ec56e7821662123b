#pragma once

#include "model/volume.h"
#include "store/store.h"

namespace paddock::store {

// On condition that its name is free.
void add_unready(Changes& changes, const model::Volume& volume);
void mark_ready(Changes& changes, const model::Volume& volume);
// On condition that it is ready.
void require_ready(Changes& changes, const model::Volume& volume);
// The same, and that no sandbox's record mounts it.
void mark_deleting(Changes& changes, const model::Volume& volume);
void remove_volume(Changes& changes, const model::Volume& volume);

// These see only the ready ones.
Task<std::optional<model::Volume>> find_volume(Store& store, const std::string& tenant,
                                               const std::string& id_or_name);
Task<std::vector<model::Volume>> list_volumes(Store& store, const std::string& tenant,
                                              const std::string& after_id, std::int64_t limit);

Task<std::vector<model::Volume>> unready_volumes(Store& store);
// The ids of the first of them.
Task<std::vector<std::string>> sandboxes_mounting(Store& store, const model::Volume& volume,
                                                  std::int64_t limit);
Task<std::int64_t> total_volume_mib(Store& store, const std::string& tenant);

}  // namespace paddock::store
