#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "guest/poller.h"
#include "link/protocol.h"

namespace paddock::guest {

// A call that is answered from a thread, as that thread sees it. Its methods block, and throw once the caller
// has gone.
class Job {
 public:
  explicit Job(int wake_up) : wake_up_(wake_up) {}

  // The next of the caller's bytes. Empty at their end.
  std::string read();
  void write(std::string bytes) { send(link::MessageType::data, std::move(bytes)); }
  void end_output() { send(link::MessageType::end, ""); }
  template <class Reply>
  void reply(const Reply& reply) {
    send(link::MessageType::reply, sys::encode(reply));
  }
  void wait_until_readable(int fd);

 private:
  friend class Jobs;

  void send(link::MessageType type, std::string payload);
  void finish(std::optional<Error> error);
  void require_caller() const;

  int wake_up_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> input_;
  std::size_t input_bytes_ = 0;
  bool input_ended_ = false;
  std::deque<link::Message> output_;
  std::size_t output_bytes_ = 0;
  sys::Fd abandoned_event_;
  bool is_abandoned_ = false;
  bool is_finished_ = false;
  std::optional<Error> error_;
};

// Work on files may wait long, or for ever on a mount that hangs, so it never runs on the poller's thread.
class Jobs {
 public:
  explicit Jobs(Poller& poller);

  // `work` has a thread to itself, so it may change that thread's user.
  void start(const std::shared_ptr<link::Channel>& channel, std::function<void(Job&)> work);

 private:
  struct Running {
    std::shared_ptr<Job> job;
    std::shared_ptr<link::Channel> channel;
  };

  // False once it is over.
  static bool exchange(Job& job, link::Channel& channel);

  Watch wake_ups_;
  std::list<Running> running_;
};

// A descriptor that is readable once `signal_event` has been called on it.
sys::Fd make_event();
void signal_event(int event);

}  // namespace paddock::guest
