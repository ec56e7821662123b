#include "guest/kept_watches.h"

#include <poll.h>

#include <thread>

#include "guest/watcher.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxKeptWatches = 100;
// Of one watch's events, so that they fit one answer however their names are escaped.
constexpr std::size_t kMaxKeptBytes = 512 * kKiB;
constexpr std::size_t kKeptEventBytes = 40;

}  // namespace

class KeptWatches::Kept {
 public:
  Kept(std::string root, Watcher::Filter descends) : watcher_(std::move(root), std::move(descends)) {}

  // New folders are watched only once their events have been read, so that cannot wait for `take`.
  void follow() {
    std::array<pollfd, 2> waits{{{watcher_.fd(), POLLIN, 0}, {closed_.get(), POLLIN, 0}}};
    while (::poll(waits.data(), waits.size(), -1) < 0 || waits[1].revents == 0) {
      const std::scoped_lock lock(mutex_);
      collect();
    }
  }

  void close() { signal_event(closed_.get()); }

  model::KeptEvents take() {
    const std::scoped_lock lock(mutex_);
    while (bytes_ < kMaxKeptBytes && collect()) {
    }
    bytes_ = 0;
    return {sys::as_utf8(watcher_.root()), std::exchange(events_, {})};
  }

 private:
  bool collect() {
    std::vector<model::FileEvent> events = watcher_.take_events();
    for (model::FileEvent& event : events) {
      if (bytes_ >= kMaxKeptBytes) event = {"", model::FileEventKind::unknown};
      if (!events_.empty() && events_.back() == event) continue;
      bytes_ += event.path.size() + kKeptEventBytes;
      events_.push_back(std::move(event));
    }
    return !events.empty();
  }

  std::mutex mutex_;
  Watcher watcher_;
  sys::Fd closed_ = make_event();
  std::vector<model::FileEvent> events_;
  std::size_t bytes_ = 0;
};

model::KeptEvents KeptWatches::answer(const Account& account, const model::KeptWatchRequest& request) {
  std::shared_ptr<Kept> kept;
  if (request.verb == model::KeptWatchVerb::open) {
    Watcher::Filter descends;
    if (request.watch.recursive) descends = [](const std::string&) { return true; };
    kept = std::make_shared<Kept>(begin_watching(account, request.watch), std::move(descends));
  }
  std::unique_lock lock(mutex_);
  if (kept) {
    if (by_id_.size() >= kMaxKeptWatches)
      throw Error(ErrorKind::rate_limited, "the sandbox already has {} watchers", kMaxKeptWatches);
    std::thread([kept] { kept->follow(); }).detach();  // It has this thread's account.
    by_id_.emplace(request.id, kept);
    return {};
  }
  const auto found = by_id_.find(request.id);
  if (found == by_id_.end())
    throw Error(ErrorKind::not_found, "there is no watcher {}", sys::quote(request.id));
  kept = found->second;
  if (request.verb == model::KeptWatchVerb::close) {
    by_id_.erase(found);
    kept->close();
    return {};
  }
  lock.unlock();
  return kept->take();
}

}  // namespace paddock::guest
