#include "control/timers.h"

#include "sys/log.h"

namespace paddock::control {
namespace {

using model::SandboxState;

// The wall clock may be set meanwhile.
constexpr auto kLongestSleep = 10min;
constexpr auto kFirstBackOff = 10s;
// A guest is at work if its VMM uses more than this share of a core. An idle one uses under 1%.
constexpr double kBusyShare = 0.05;

}  // namespace

// The timers of one sandbox.
class Timers::Watch {
 public:
  Watch(Timers& timers, Presence& presence) : timers_(timers), presence_(presence) {}

  std::optional<Time> next_time() const {
    std::optional<Time> next;
    for (const std::optional<Time>& time : {model::lease_end(presence_.idle, presence_.state), idle_time(),
                                            expiry_time(), rolling_time(), sample_time()}) {
      if (time) next = std::min(next.value_or(*time), *time);
    }
    return next ? std::optional(std::max(*next, not_before_)) : std::nullopt;
  }

  Task<> fire() {
    bool failed = true;
    try {
      failed = co_await act();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found)
        log::warning("a timer of sandbox {} failed: {}", presence_.id, error.what());
    }
    back_off_ = failed ? std::clamp<Time::duration>(2 * back_off_, kFirstBackOff, kLongestSleep) : 0s;
    not_before_ = sys::now() + back_off_;
  }

 private:
  static bool is_due(const std::optional<Time>& time) { return time && *time <= sys::now(); }
  bool is_running() const { return presence_.state == SandboxState::running; }

  std::optional<Time> idle_time() const {
    const auto due = model::next_stage(presence_.idle, presence_.activity, presence_.state, sys::now());
    return due ? std::optional(due->at) : std::nullopt;
  }

  std::optional<Time> expiry_time() const {
    const std::optional<Duration>& life = timers_.commons_.settings.expiry.suspended;
    const std::optional<Time> own =
        model::retention_end(presence_.idle, presence_.state, presence_.in_state_since);
    if (!life || presence_.state != SandboxState::suspended) return own;
    return std::min(presence_.in_state_since + std::chrono::floor<Time::duration>(*life),
                    own.value_or(Time::max()));
  }

  std::optional<Time> rolling_time() const {
    if (!presence_.schedule || !is_running()) return std::nullopt;
    return std::max(last_rolled_, presence_.in_state_since) + presence_.schedule->interval_ms * 1ms;
  }

  std::optional<Time> sample_time() const {
    const auto& stages = presence_.idle.stages;
    const auto first = std::ranges::find(stages, model::IdleClock::guest_activity, &model::IdleStage::clock);
    if (first == stages.end() || !is_running()) return std::nullopt;
    return sampled_at_ + std::clamp<Time::duration>(first->after_ms * 1ms / 4, 500ms, 30s);
  }

  // Returns whether it failed.
  Task<bool> act() {
    if (lease_has_ended(presence_)) co_return co_await end_lease();
    if (is_due(sample_time())) co_await sample_guest();
    if (is_running() && is_due(idle_time())) co_await look_for_commands();

    const std::optional<model::IdleAction> action = due_action(presence_);
    if (action == model::IdleAction::remove || is_due(expiry_time())) {
      const std::function<bool()> still_due = [this] {
        return due_action(presence_) == model::IdleAction::remove || is_due(expiry_time());
      };
      const model::Cause cause =
          action == model::IdleAction::remove ? model::Cause::idle : model::Cause::expiry;
      co_await timers_.sandboxes_.remove_when(presence_, cause, still_due);
      co_return false;
    }
    model::Order order;
    if (action) co_return co_await run(operation_for(*action), model::Cause::idle, std::move(order));
    if (is_due(rolling_time())) {
      order.with_memory = presence_.schedule->with_memory;
      last_rolled_ = sys::now();
      co_await run(model::OperationKind::checkpoint_sandbox, model::Cause::schedule, std::move(order));
      last_rolled_ = sys::now();  // However long one takes, the guest gets its time between two.
    }
    co_return false;
  }

  Task<bool> end_lease() {
    const model::Lease lease = presence_.idle.lease.value();
    model::Order order{.with_memory = lease.keeps_memory};
    if (lease.action != model::IdleAction::remove)
      co_return co_await run(operation_for(lease.action), model::Cause::expiry, std::move(order));
    const std::function<bool()> still_due = [this] { return lease_has_ended(presence_); };
    co_await timers_.sandboxes_.remove_when(presence_, model::Cause::expiry, still_due);
    co_return false;
  }

  Task<bool> run(model::OperationKind kind, model::Cause cause, model::Order order) {
    const auto running = co_await timers_.lifecycle_.submit(presence_, kind, cause, std::move(order));
    co_await running->wait_until_finished();
    co_return running->operation.state == model::OperationState::failed;
  }

  Task<> sample_guest() {
    const Time before = std::exchange(sampled_at_, sys::now());
    const model::GuestActivity guest = co_await timers_.commons_.node.activity(presence_.id, false);
    const Duration used = guest.cpu_time - std::exchange(cpu_time_, guest.cpu_time);
    if (before >= presence_.in_state_since && used > kBusyShare * (sampled_at_ - before))
      presence_.activity.guest = sampled_at_;
  }

  // A running command is activity, whether or not anybody is attached to it. A guest that does not say is
  // asked again, until it fails for its silence.
  Task<> look_for_commands() {
    std::optional<Time> last = sys::now();
    if (presence_.streams == 0) {
      const model::GuestActivity guest = co_await timers_.commons_.node.activity(presence_.id, true);
      last = guest.last_command;
    }
    model::Activity& activity = presence_.activity;
    activity.command = std::max(activity.command, last.value_or(Time()));
    activity.access = std::max(activity.access, activity.command);
  }

  Timers& timers_;
  Presence& presence_;
  Time last_rolled_ = sys::now();
  Time sampled_at_;
  Duration cpu_time_{};
  Time::duration back_off_{};
  Time not_before_;
};

Timers::Timers(Commons& commons, Sandboxes& sandboxes, Lifecycle& lifecycle)
    : commons_(commons), sandboxes_(sandboxes), lifecycle_(lifecycle), tasks_(commons.loop) {
  commons.roster.on_note = std::bind_front(&Timers::ensure_watched, this);
}

void Timers::start() {
  started_ = true;
  start_came_.notify();
}

void Timers::ensure_watched(const std::shared_ptr<Presence>& presence) {
  if (presence->has_timer || !Watch(*this, *presence).next_time()) return;
  presence->has_timer = true;
  tasks_.spawn(watch(presence));
}

Task<> Timers::watch(std::shared_ptr<Presence> presence) {
  while (!started_) co_await start_came_.wait(kUntilCancelled);
  Watch watch(*this, *presence);
  // Activity only puts things off, so it wakes nobody.
  while (const std::optional<Time> next = watch.next_time()) {
    const Time::duration wait = *next - sys::now();
    if (!presence->queue.empty()) {
      co_await presence->changed.wait(kUntilCancelled);
    } else if (wait > 0s) {
      co_await presence->changed.wait(after(std::min<Time::duration>(wait, kLongestSleep)));
    } else {
      co_await watch.fire();
      co_await sys::sleep_until(after(50ms));  // A timeout may be as short as a millisecond.
    }
  }
  presence->has_timer = false;
}

}  // namespace paddock::control
