#pragma once

#include "model/node.h"
#include "node/storage.h"
#include "node/vm.h"

// From a sandbox, in whatever state, to the blob store.
namespace paddock::node {

// Lets a captured guest go on.
using Thaw = std::function<Task<>()>;

// `thaw` is called as soon as the guest may go on. Without one it stays paused, and nothing is copied twice.
Task<model::Stored> save_vm(Storage& storage, Vm& vm, const model::Sandbox& sandbox,
                            model::SaveRequest request, const Thaw& thaw);

// For a sandbox with no VM: its disk, or else the state that it has stored.
Task<model::Stored> save_dormant(Storage& storage, const model::Sandbox& sandbox, model::SaveRequest request);

}  // namespace paddock::node
