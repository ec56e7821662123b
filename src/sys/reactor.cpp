#include "sys/reactor.h"

#include <sys/epoll.h>

#include <array>
#include <span>

#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace paddock::sys {

struct Reactor::State : std::enable_shared_from_this<State> {
  template <Watch::Hook Watch::* Member>
  using List = boost::intrusive::list<Watch, boost::intrusive::member_hook<Watch, Watch::Hook, Member>,
                                      boost::intrusive::constant_time_size<false>>;

  struct Alarm {
    explicit Alarm(Loop& loop) : timer(loop) {}
    boost::asio::steady_timer::rebind_executor<Loop::executor_type>::other timer;
    bool set = false;
  };

  // The loop's other work gets its turn after this many rounds, and new events after this many callbacks.
  static constexpr int kRoundsAtOnce = 8;
  static constexpr int kTurnsInRound = 512;

  explicit State(Loop& owner) : loop(owner), epoll(owner), sweep(owner), reminder(owner) {
    epoll.assign(check(::epoll_create1(EPOLL_CLOEXEC), "make an epoll set"));
  }

  template <class Action>
  auto if_alive(Action action) {
    return [weak = weak_from_this(), action](auto... /*error*/) {
      if (const auto self = weak.lock()) action(*self);
    };
  }

  void add(Watch& watch) {
    epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.ptr = &watch}};
    check(::epoll_ctl(epoll.native_handle(), EPOLL_CTL_ADD, watch.fd(), &event), "watch a socket");
    known.push_back(watch);
    if (!running) now = Clock::now();
    sweep_in_a_second();
    run_soon();
  }

  void make_due(Watch& watch) {
    if (!watch.due_.is_linked()) due.push_back(watch);
    run_soon();
  }

  void postpone(Watch& watch) {
    if (!watch.postponed_.is_linked()) postponed.push_back(watch);
    if (std::exchange(reminder.set, true)) return;
    reminder.timer.expires_after(5ms);
    reminder.timer.async_wait(if_alive([](State& self) {
      self.reminder.set = false;
      self.postponed.clear_and_dispose([&self](Watch* next) { self.make_due(*next); });
    }));
  }

  void sweep_in_a_second() {
    if (known.empty() || std::exchange(sweep.set, true)) return;
    sweep.timer.expires_after(1s);
    sweep.timer.async_wait(if_alive([](State& self) {
      self.sweep.set = false;
      self.now = Clock::now();
      for (Watch& watch : self.known) {
        if (watch.deadline <= self.now) self.make_due(watch);
      }
      self.sweep_in_a_second();
    }));
  }

  void run_soon() {
    if (running || std::exchange(posted, true)) return;
    boost::asio::post(loop, if_alive([](State& self) {
                        self.posted = false;
                        self.run();
                      }));
  }

  void run() {
    running = true;
    int rounds = 0;
    for (; rounds < kRoundsAtOnce && collect(); ++rounds) give_turns(kTurnsInRound);
    running = false;
    if (rounds == kRoundsAtOnce) {
      run_soon();
    } else if (!std::exchange(waiting, true)) {
      epoll.async_wait(decltype(epoll)::wait_read, if_alive([](State& self) {
                         self.waiting = false;
                         self.run();
                       }));
    }
  }

  // No callback runs here, so no event outlives its watch.
  bool collect() {
    thread_local std::array<epoll_event, 256> events;
    const int count = std::max(0, ::epoll_wait(epoll.native_handle(), events.data(), events.size(), 0));
    for (const epoll_event& event : std::span(events).first(count)) {
      Watch& watch = *static_cast<Watch*>(event.data.ptr);
      watch.failed_ |= (event.events & EPOLLERR) != 0;
      watch.hung_up_ |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
      watch.readable_ |= (event.events & EPOLLIN) != 0 || watch.hung_up_;
      watch.writable_ |= (event.events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
      make_due(watch);
    }
    return !due.empty();
  }

  void give_turns(std::size_t most) {
    now = Clock::now();
    for (const Deadline end = now + 2ms; most > 0 && !due.empty() && now < end; --most) {
      Watch& watch = due.front();
      due.pop_front();
      watch.on_turn();
      if (most % 16 == 0) now = Clock::now();
    }
  }

  Loop& loop;
  boost::asio::posix::basic_stream_descriptor<Loop::executor_type> epoll;
  Alarm sweep;
  Alarm reminder;
  List<&Watch::known_> known;
  List<&Watch::due_> due;
  List<&Watch::postponed_> postponed;
  Deadline now = Clock::now();
  bool running = false;
  bool posted = false;
  bool waiting = false;
};

Reactor::Reactor(Loop& loop) : state_(std::make_shared<State>(loop)) {}

Reactor::~Reactor() = default;

Deadline Reactor::now() const { return state_->now; }

void Reactor::run_due() {
  for (std::size_t left = state_->due.size(); left > 0; --left) state_->give_turns(1);
}

Reactor::Watch::Watch(Reactor& reactor, Fd fd) : reactor_(reactor), fd_(std::move(fd)) {
  reactor_.state_->add(*this);
}

void Reactor::Watch::schedule() { reactor_.state_->make_due(*this); }

void Reactor::Watch::schedule_later() { reactor_.state_->postpone(*this); }

}  // namespace paddock::sys
