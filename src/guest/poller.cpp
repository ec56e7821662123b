#include "guest/poller.h"

#include <algorithm>
#include <array>

#include "sys/error.h"

namespace paddock::guest {

Poller::Poller() : epoll_(sys::check(::epoll_create1(EPOLL_CLOEXEC), "make an epoll set")) {}

void Poller::poll() {
  int timeout_ms = -1;
  if (!timers_.empty()) {
    const Duration left = std::clamp<Duration>(timers_.begin()->first.first - Clock::now(), 0s, 24h);
    timeout_ms = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
  }
  std::array<epoll_event, 32> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  for (int i = 0; i < count; ++i) {
    const std::uint64_t id = events.at(i).data.u64;
    if (const auto watch = watches_.find(id); watch != watches_.end()) {
      const std::shared_ptr<Callback> callback = watch->second;
      (*callback)();
    }
  }
  while (!timers_.empty() && timers_.begin()->first.first <= Clock::now()) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

Watch::Watch(Poller& poller, sys::Fd fd, std::uint32_t events, Poller::Callback callback)
    : poller_(poller), fd_(std::move(fd)), events_(events), id_(++poller.last_id_) {
  set_enabled(true);
  poller_.watches_.emplace(id_, std::make_shared<Poller::Callback>(std::move(callback)));
}

Watch::~Watch() {
  release();
  poller_.watches_.erase(id_);
}

void Watch::set_enabled(bool enabled) {
  if (enabled == enabled_) return;
  // Removed outright, since epoll reports a hang-up whatever the mask.
  epoll_event event{.events = events_, .data = {.u64 = id_}};
  const int result = ::epoll_ctl(poller_.epoll_.get(), enabled ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd(), &event);
  if (enabled) sys::check(result, "watch a descriptor");
  enabled_ = enabled;
}

sys::Fd Watch::release() {
  if (std::exchange(enabled_, false)) ::epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, fd(), nullptr);
  return std::move(fd_);
}

Timer::Timer(Poller& poller, Duration delay, Poller::Callback callback)
    : poller_(poller), key_(after(delay), ++poller.last_id_) {
  poller_.timers_.emplace(key_, std::move(callback));
}

}  // namespace paddock::guest
