// The part of `LocalNode` that keeps volumes.
#include "node/local_node.h"
#include "node/volume_files.h"
#include "sys/log.h"

namespace paddock::node {

Task<> LocalNode::create_volume(model::Volume volume) {
  if (volume.size_mib > host_.settings.largest_volume_mib) {
    throw Error(ErrorKind::invalid, "a volume may have up to {} MiB here", host_.settings.largest_volume_mib)
        .with("field", "size_mib");
  }
  co_await volumes_.create(volume.id, volume.size_mib * kMiB);
}

Task<> LocalNode::remove_volume(std::string volume_id) { return volumes_.remove(std::move(volume_id)); }

Task<std::vector<std::uint64_t>> LocalNode::measure_volumes(std::vector<std::string> volume_ids) {
  return volumes_.used_bytes(std::move(volume_ids));
}

Task<std::shared_ptr<model::VolumeFiles>> LocalNode::visit_volume(std::string volume_id, bool read_only) {
  co_return files_through(co_await volumes_.visit(std::move(volume_id), read_only));
}

Task<> LocalNode::leave_volumes(const model::Sandbox& sandbox) {
  for (const model::VolumeMount& mount : sandbox.request.mounts) {
    try {
      co_await volumes_.forget(mount.volume, sandbox.id);
    } catch (const Error& error) {
      log::warning("volume {} may still keep deleted files for sandbox {}: {}", mount.volume, sandbox.id,
                   error.what());
    }
  }
}

}  // namespace paddock::node
