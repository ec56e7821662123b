#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "sys/fd.h"
#include "sys/time.h"

namespace paddock::guest {

// The agent's event loop. Plain callbacks keep the code on a command's path short, which counts most
// when the CPU is emulated. A callback may destroy its own `Watch` or `Timer`.
class Poller {
 public:
  using Callback = std::function<void()>;

  Poller();
  // Waits for events, and runs their callbacks.
  void poll();

 private:
  friend class Watch;
  friend class Timer;
  using TimerKey = std::pair<Deadline, std::uint64_t>;

  sys::Fd epoll_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::shared_ptr<Callback>> watches_;
  std::map<TimerKey, Callback> timers_;
};

// Owns a descriptor, and calls back when it is ready.
class Watch {
 public:
  Watch(Poller& poller, sys::Fd fd, std::uint32_t events, Poller::Callback callback);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  int fd() const { return fd_.get(); }
  void set_enabled(bool enabled);
  sys::Fd release();

 private:
  Poller& poller_;
  sys::Fd fd_;
  std::uint32_t events_;
  std::uint64_t id_;
  bool enabled_ = false;
};

class Timer {
 public:
  Timer(Poller& poller, Duration delay, Poller::Callback callback);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { poller_.timers_.erase(key_); }

 private:
  Poller& poller_;
  Poller::TimerKey key_;
};

}  // namespace paddock::guest
