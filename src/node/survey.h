#pragma once

#include "model/storage.h"
#include "node/storage.h"

namespace paddock::node {

// Measures a node's folders, and removes what `removal` says, except the kept disks. `collection` began
// before `needs` was read. It blocks.
model::StorageSurvey survey_storage(Storage& storage, const blob::Holds::Collection& collection,
                                    const std::vector<model::Needs>& needs,
                                    const std::set<std::string>& kept_machines, model::Removal removal);

}  // namespace paddock::node
