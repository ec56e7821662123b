#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/volume.h"

// The agent's calls for volumes.
namespace paddock::link {

namespace method {
constexpr std::string_view kSetMounts = "volume/mount";  // Mounts -> Nothing
// ServeVolume, and then a stream of link/volume_protocol.h, in which the guest is the client.
constexpr std::string_view kServeVolume = "volume/serve";
}  // namespace method

// The guest loses any others.
struct Mounts {
  std::vector<model::VolumeMount> mounts;
};
BOOST_DESCRIBE_STRUCT(Mounts, (), (mounts))

struct ServeVolume {
  std::string volume;
  // Random. A guest that was restored from a snapshot would repeat any that it chose itself.
  std::uint64_t first_token = 0;
};
BOOST_DESCRIBE_STRUCT(ServeVolume, (), (volume, first_token))

}  // namespace paddock::link
