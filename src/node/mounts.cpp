#include "node/mounts.h"

#include "link/bytes.h"
#include "link/stream.h"
#include "link/volume_calls.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::node {
namespace {

constexpr Duration kLongestReconnectDelay = 5s;

Task<> join_to_guest(sys::Duplex& server, std::shared_ptr<link::Connection> guest, std::string volume_id) {
  const link::ServeVolume request{std::move(volume_id),
                                  link::number_at<std::uint64_t>(sys::random_bytes(8), 0) >> 1};
  link::CallStream call(std::move(guest), link::method::kServeVolume, sys::encode(request));
  co_await sys::splice(server, "", call);
}

}  // namespace

bool may_have_mounts(const model::Sandbox& sandbox) {
  return !sandbox.request.mounts.empty() || sandbox.request.snapshot_id.has_value();
}

Task<> set_mounts(std::shared_ptr<link::Connection> guest, std::vector<model::VolumeMount> mounts,
                  Deadline deadline) {
  link::Call call(std::move(guest), link::method::kSetMounts, sys::encode(link::Mounts{std::move(mounts)}));
  co_await link::await_reply<link::Nothing>(call, deadline);
}

Task<> serve_mount(volume::Servers& servers, std::shared_ptr<link::Connection> guest, std::string sandbox_id,
                   model::VolumeMount mount) {
  for (Duration delay = 0s;; co_await sys::sleep_until(after(delay))) {
    const Deadline started = Clock::now();
    try {
      const auto server = co_await servers.connect(mount.volume, sandbox_id, mount.read_only);
      co_await join_to_guest(*server, guest, mount.volume);
    } catch (const Error& error) {
      // Said once for each run of failures. A single one is only a server that has been replaced.
      if (delay < kLongestReconnectDelay && 2 * delay + 10ms >= kLongestReconnectDelay)
        log::warning("sandbox {} is without volume {}: {}", sandbox_id, mount.volume, error.what());
    }
    const bool has_lasted = Clock::now() > started + kLongestReconnectDelay;
    delay = has_lasted ? 0s : std::min<Duration>(2 * delay + 10ms, kLongestReconnectDelay);
  }
}

}  // namespace paddock::node
