#include "guest/volumes.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <thread>

#include "guest/jobs.h"
#include "link/protocol.h"
#include "link/volume_calls.h"

namespace paddock::guest {
namespace {

struct NewMount {
  model::VolumeMount mount;
  sys::Fd device;
  std::string number;  // "MAJOR:MINOR"
};

NewMount mount_volume(const model::VolumeMount& mount) {
  std::error_code problem;
  fs::create_directories(mount.path, problem);
  const std::string action = "mount a volume at " + sys::quote(mount.path);
  if (problem) throw Error::system(problem.value(), action);
  sys::Fd device = sys::open_file("/dev/fuse", O_RDWR | O_NONBLOCK);
  const std::string options =
      fmt::format("fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", device.get());
  // Another sandbox may be hostile, so what it leaves there grants nothing here.
  const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME | (mount.read_only ? MS_RDONLY : 0);
  sys::check(::mount(mount.volume.c_str(), mount.path.c_str(), "fuse.paddock", flags, options.c_str()), "{}",
             action);
  struct statx root{};
  ::statx(AT_FDCWD, mount.path.c_str(), AT_STATX_DONT_SYNC, 0, &root);
  return {mount, std::move(device), fmt::format("{}:{}", root.stx_dev_major, root.stx_dev_minor)};
}

// Each read is a round trip to the host. The handshake would set this back.
void read_far_ahead(const NewMount& made) {
  const std::string path = fmt::format("/sys/class/bdi/{}/read_ahead_kb", made.number);
  const sys::Fd setting(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (setting) sys::try_write(setting.get(), "1024");
}

}  // namespace

struct Volumes::Change {
  void carry_out() {
    for (const std::string& path : unwanted) ::umount2(path.c_str(), MNT_DETACH);
    for (const model::VolumeMount& mount : missing) {
      try {
        made.push_back(mount_volume(mount));
      } catch (const Error& error) {
        problem = error;
      }
    }
  }

  std::vector<std::string> unwanted;
  std::vector<model::VolumeMount> missing;
  std::vector<NewMount> made;
  std::optional<Error> problem;
};

void Volumes::accept(const std::shared_ptr<link::Channel>& channel, const std::string& request) {
  namespace method = link::method;
  if (channel->method() == method::kSetMounts) {
    orders_.push_back({channel, sys::decode<link::Mounts>(request).mounts});
    if (orders_.size() == 1) begin_change();
  } else if (channel->method() == method::kServeVolume) {
    const auto serve = sys::decode<link::ServeVolume>(request);
    const auto found = mounted_.find(serve.volume);
    if (found == mounted_.end()) throw Error(ErrorKind::not_found, "the guest has not mounted it");
    found->second.fuse->client().attach(channel, serve.first_token);
  } else {
    throw Error(ErrorKind::failed_precondition, "this sandbox's agent has no method {}",
                sys::quote(channel->method()));
  }
}

void Volumes::begin_change() {
  const auto change = std::make_shared<Change>();
  change->missing = orders_.front().mounts;
  std::erase_if(mounted_, [&](const auto& entry) {
    const Mounted& present = entry.second;
    if (!present.fuse->is_mounted()) return true;
    const auto is_present = [&](const model::VolumeMount& wanted) {
      return wanted.volume == present.mount.volume && wanted.path == present.mount.path &&
             wanted.read_only == present.mount.read_only;
    };
    if (std::erase_if(change->missing, is_present) > 0) return false;
    change->unwanted.push_back(present.mount.path);
    return true;
  });
  if (change->unwanted.empty() && change->missing.empty()) return finish_change(*change);
  try {
    run_aside([change] { change->carry_out(); }, [this, change] { finish_change(*change); });
  } catch (const std::exception& error) {
    change->problem = Error(ErrorKind::internal, "cannot mount volumes: {}", error.what());
    finish_change(*change);
  }
}

void Volumes::finish_change(Change& change) {
  for (NewMount& made : change.made) {
    try {
      auto fuse = std::make_unique<VolumeFuse>(poller_, std::move(made.device));
      mounted_[made.mount.volume] = {made.mount, std::move(fuse)};
      read_far_ahead(made);
    } catch (const Error& error) {
      change.problem = error;
    }
  }
  link::Channel& caller = *orders_.front().caller;
  if (change.problem) link::send_error(caller, *change.problem);
  if (!change.problem) link::send_reply(caller, link::Nothing{});
  orders_.pop_front();
  if (!orders_.empty()) begin_change();
}

void Volumes::settle(const std::shared_ptr<link::Channel>& caller) {
  run_aside(::sync, [this, caller] { reply_when_written(caller); });
}

// `sync` only starts the writing of pages that programs have mapped.
void Volumes::reply_when_written(const std::shared_ptr<link::Channel>& caller) {
  if (caller) settling_.push_back(caller);
  if (std::ranges::any_of(mounted_, [](const auto& entry) { return entry.second.fuse->is_writing_back(); })) {
    next_look_.emplace(poller_, 5ms, [this] { reply_when_written(nullptr); });
    return;
  }
  next_look_.reset();
  for (const auto& channel : std::exchange(settling_, {})) link::send_reply(*channel, link::Nothing{});
}

void Volumes::run_aside(std::function<void()> job, std::function<void()> then) {
  sys::Fd ended = make_event();  // NOLINT(misc-const-correctness): it is moved.
  const int event = ended.get();
  jobs_.try_emplace(event, poller_, std::move(ended), EPOLLIN, [this, event, then = std::move(then)] {
    jobs_.erase(event);
    then();
  });
  std::thread([event, job = std::move(job)] {
    job();
    signal_event(event);
  }).detach();
}

}  // namespace paddock::guest
