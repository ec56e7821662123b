#pragma once

#include "node/saving.h"

namespace paddock::node {

// One moment of a sandbox, from which any number of VMs can be cast.
struct Mould {
  Seed seed;  // Without memory, they boot.
  sys::Fd disk;
  std::string names;
  sys::Extents overlay;               // Where the seed's memory image differs from the booted template's.
  std::optional<std::string> moment;  // Set if the disk is that of a saved state.
};

// A single VM gets the template's memory with its own pages written over it, where the engine allows that.
// Several share one image that has those pages in it.
enum class Casting : std::uint8_t { one, many };

struct MouldRequest {
  std::string tenant;
  model::SavedState state;
  bool with_memory = true;
  Casting casting = Casting::one;
  std::optional<fs::path> disk;  // A file that is the same as the state's disk, which need then not be read.
};

Task<std::shared_ptr<const Mould>> mould_from_store(Storage& storage, MouldRequest request);
// `thaw` is called as soon as the guest may go on.
Task<std::shared_ptr<const Mould>> mould_from_vm(Storage& storage, Vm& vm, const model::Sandbox& sandbox,
                                                 Casting casting, const Thaw& thaw);

// Leaves `vm` paused, or booted if the mould has no memory. One VM may take the mould's own disk, if it does
// not run before all the others are cast.
Task<> cast(Storage& storage, const Mould& mould, Vm& vm, bool takes_disk);

}  // namespace paddock::node
