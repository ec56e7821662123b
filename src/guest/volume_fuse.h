#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "guest/volume_client.h"

struct fuse_session;

namespace paddock::guest {

// Serves one mount: each of the kernel's FUSE requests becomes one to the volume's server. It runs on the
// poller and never waits, so nothing else on the poller's thread may touch a file in the mount.
class VolumeFuse {
 public:
  // `device` is /dev/fuse, just mounted. Closing it cuts off every program that uses the mount.
  VolumeFuse(Poller& poller, sys::Fd device);
  VolumeFuse(const VolumeFuse&) = delete;
  VolumeFuse& operator=(const VolumeFuse&) = delete;
  ~VolumeFuse();

  VolumeClient& client() { return client_; }
  // The guest's root may unmount it.
  bool is_mounted() const { return is_mounted_; }
  // Whether pages that the kernel has begun to write back have yet to reach the server.
  bool is_writing_back();

 private:
  struct Operations;

  // What the kernel has been told of a file.
  struct Known {
    std::uint64_t lookups = 0;
    std::uint64_t version = 0;
    bool has_changed = false;  // Since it was last opened.
  };

  // An open folder. The kernel's offsets are places in `names`.
  struct Listing {
    std::vector<std::string> names;
    std::optional<std::size_t> end;
  };

  bool take_request();

  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  VolumeClient client_;
  std::unordered_map<files::NodeId, Known> known_;
  std::map<std::uint64_t, Listing> listings_;
  std::uint64_t last_listing_ = 0;
  std::size_t write_backs_ = 0;
  bool is_mounted_ = true;
  Watch device_;
};

}  // namespace paddock::guest
