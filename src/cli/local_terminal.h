#pragma once

#include "model/process.h"
#include "sys/stream.h"

// The terminal that the user sits at.
namespace paddock::cli {

// 80 by 24 if no standard stream knows better.
model::TerminalSize local_terminal_size();

// While it lives, each key on stdin is passed on as it is. The old modes come back also if a signal ends the
// process. It does nothing if stdin is no terminal.
class RawMode {
 public:
  RawMode();
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;
  ~RawMode();

  // A shell sets its own modes while a job is stopped.
  void renew() const;

 private:
  bool is_terminal_;
};

// Undoes what a full-screen program would have, had it not been cut off.
void reset_screen();

// Tells when the window has been resized, or this process has been stopped and goes on.
class TerminalChanges {
 public:
  // Call it before any thread is made.
  static void hold_signals();

  explicit TerminalChanges(Loop& loop);
  Task<> next();

 private:
  sys::Stream signals_;
};

}  // namespace paddock::cli
