#pragma once

#include <memory>

#include <boost/intrusive/list.hpp>

#include "sys/fd.h"
#include "sys/task.h"

namespace paddock::sys {

// Readiness callbacks for sockets that carry traffic, inside the loop. A `Stream` pays a timer and two
// system calls for each wait, which is a fifth of a proxied request. Here a wait costs nothing.
class Reactor {
 public:
  class Watch;

  explicit Reactor(Loop& loop);
  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor();

  // As of the start of this round.
  Deadline now() const;
  // Gives every watch that is due its turn, without waiting for the loop.
  void run_due();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// A descriptor that has no copies. Its callback runs only from the reactor, never inside another's.
class Reactor::Watch {
 public:
  Watch(Reactor& reactor, Fd fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  virtual ~Watch() = default;

  int fd() const { return fd_.get(); }
  Deadline now() const { return reactor_.now(); }

  // Asks for a turn in this round, or after a few milliseconds.
  void schedule();
  void schedule_later();

  // It gets a turn within a second of this.
  Deadline deadline = kUntilCancelled;

 protected:
  // May destroy this object.
  virtual void on_turn() = 0;

  // Set by the reactor, and cleared by whoever finds that the descriptor would block.
  bool readable_ = false;
  bool writable_ = true;
  bool hung_up_ = false;  // The peer sends no more, so the end of input is there to be read.
  bool failed_ = false;

 private:
  friend struct Reactor::State;
  using Hook = boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Reactor& reactor_;
  Fd fd_;
  Hook known_;
  Hook due_;
  Hook postponed_;
};

}  // namespace paddock::sys
