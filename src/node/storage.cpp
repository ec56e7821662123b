#include "node/storage.h"

#include "blob/folder.h"

namespace paddock::node {

Storage::Storage(Host& owner)
    : host(owner),
      repository{blob::open_folder(host.settings.blobs_folder),
                 sys::load_or_make_key(host.settings.snapshots_key_file),
                 blob::DamageList(host.settings.blobs_folder.native() + ".damaged")},
      pins(host.settings.pins_folder, host.settings.cache_folder) {
  sys::make_private_directory(host.settings.machines_folder);
  disks_share_blocks = sys::can_clone_in(host.settings.machines_folder);
}

}  // namespace paddock::node
