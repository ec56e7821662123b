#pragma once

#include <deque>

#include "model/template.h"
#include "sys/task.h"

namespace paddock::control {

// What one build has said. Its size is bounded, whatever the guest writes.
class BuildLog {
 public:
  static constexpr std::size_t kMaxOutputLines = 10'000;
  static constexpr std::size_t kMaxOutputBytes = std::size_t{2} << 20;
  static constexpr std::size_t kMaxLineBytes = 4096;

  void begin_step(std::string step);
  void say(model::LogLevel level, std::string_view text);
  // Any bytes. A line is added once it ends.
  void add_output(std::string_view bytes);
  void end_output();
  // The last lines of this step's output, also those that the log had no room for.
  std::string recent_output() const;

  const std::vector<model::BuildLine>& lines() const { return lines_; }

  sys::Event changed;

 private:
  void add_output_line();

  std::string step_;
  std::vector<model::BuildLine> lines_;
  std::string unended_;
  bool is_after_return_ = false;
  std::size_t output_lines_ = 0;
  std::size_t output_bytes_ = 0;
  bool is_full_ = false;
  std::deque<std::string> recent_;
};

}  // namespace paddock::control
