#pragma once

#include <optional>
#include <string>

#include "cli/config.h"
#include "sys/process.h"

namespace paddock::cli {

// Paddock's own failure, apart from any exit code of a command. `docker run` and `timeout` use the same.
constexpr int kOwnFailure = 125;

// What every CLI command works with. It lasts until the process exits, with threads perhaps still blocked
// on the standard streams.
class Context {
 public:
  Context() : signals(loop) {}

  // These never block the loop, nor change the mode of a stream that other programs share.
  Task<std::string> read(int fd);
  Task<> write(int fd, std::string data);

  // Shows what long work is doing: in place on a terminal, and otherwise a line now and then.
  void show_progress(std::string_view text);
  // The same, on a terminal only.
  void show_status(std::string_view text);
  void end_progress();

  Loop loop{1};
  sys::StopSignals signals;
  Paths paths;
  bool serves_home = false;  // For want of a server, this process does.

 private:
  std::optional<sys::Workers> reader_;
  std::optional<sys::Workers> writer_;
  std::string progress_;
  Deadline next_line_due_;
};

void print(std::string_view text);
// A line on stderr, under the program's name.
void tell(std::string_view message);

}  // namespace paddock::cli
