#pragma once

#include "model/node.h"
#include "node/storage.h"

// Snapshots as files.
namespace paddock::node {

Task<std::shared_ptr<model::Download>> begin_export(Storage& storage, model::Snapshot snapshot,
                                                    bool with_template);

std::shared_ptr<model::Upload> begin_import(Storage& storage, std::string tenant, model::Size largest);

// The files of an archive, beside the snapshot's small ones.
constexpr const char* kArchivedDisk = "disk";
constexpr const char* kArchivedMemory = "memory";
constexpr const char* kArchivedTemplate = "template";  // A folder.

// One for the installation, so that any of its tenants may import what another has exported.
inline std::string signing_key_of(const Storage& storage) {
  return sys::hmac_sha256(storage.repository.master_key, "export signature");
}

}  // namespace paddock::node
