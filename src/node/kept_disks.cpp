#include "node/kept_disks.h"

#include "node/resources.h"

namespace paddock::node {
namespace {

constexpr std::size_t kMostKeptDisks = 256;
constexpr Duration kRoomCheckInterval = 2s;

}  // namespace

KeptDisks::KeptDisks(Host& host) : host_(host), tasks_(host.loop) { tasks_.spawn(drop_in_time()); }

Task<> KeptDisks::stop() {
  co_await tasks_.stop();
  co_await drop_all();
}

void KeptDisks::add(std::string sandbox_id, std::string manifest, std::string machine_id) {
  disks_.push_back({std::move(sandbox_id), std::move(manifest), std::move(machine_id),
                    after(host_.settings.keep_disks_for)});
  added_.notify();
}

std::optional<fs::path> KeptDisks::find(const std::string& sandbox_id, const std::string& manifest) const {
  const auto kept = std::ranges::find(disks_, sandbox_id, &Kept::sandbox_id);
  if (kept == disks_.end() || kept->manifest != manifest) return std::nullopt;
  return VmFolder{host_.settings.machines_folder / kept->machine_id}.scratch_disk();
}

std::set<std::string> KeptDisks::machine_ids() const {
  std::set<std::string> ids;
  for (const Kept& kept : disks_) ids.insert(kept.machine_id);
  return ids;
}

Task<> KeptDisks::drop(std::string sandbox_id) {
  std::list<Kept> one;
  const auto kept = std::ranges::find(disks_, sandbox_id, &Kept::sandbox_id);
  if (kept != disks_.end()) one.splice(one.end(), disks_, kept);
  co_await remove(std::move(one));
}

Task<bool> KeptDisks::drop_all() {
  const bool had_any = !disks_.empty();
  co_await remove(std::exchange(disks_, {}));
  co_return had_any;
}

Task<> KeptDisks::drop_in_time() {
  for (;;) {
    if (disks_.empty()) {
      co_await added_.wait(kUntilCancelled);
      continue;
    }
    const Kept oldest = disks_.front();
    if (oldest.until <= Clock::now() || disks_.size() > kMostKeptDisks ||
        is_short_of_room(host_.settings.machines_folder)) {
      co_await drop(oldest.sandbox_id);
    } else {
      co_await added_.wait(std::min(oldest.until, after(kRoomCheckInterval)));
    }
  }
}

Task<> KeptDisks::remove(std::list<Kept> disks) {
  if (disks.empty()) co_return;
  co_await host_.workers.run([&] {
    std::error_code left_for_the_next_start;
    for (const Kept& kept : disks)
      fs::remove_all(host_.settings.machines_folder / kept.machine_id, left_for_the_next_start);
  });
}

}  // namespace paddock::node
