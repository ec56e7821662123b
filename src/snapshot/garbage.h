#pragma once

#include "blob/chunks.h"
#include "model/storage.h"

namespace paddock::snapshot {

struct Sweep {
  model::Tally kept;
  model::Tally garbage;
};

// Finds the chunks that none of `needs` leads to, and removes them if `removing`. `collection` began before
// `needs` was read. It blocks.
Sweep sweep(blob::Repository& repository, const blob::Holds::Collection& collection,
            const std::vector<model::Needs>& needs, bool removing);

}  // namespace paddock::snapshot
