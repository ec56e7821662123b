#include "control/build/log.h"

#include <fmt/format.h>

#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr std::size_t kRecentLines = 20;

// Colours are dropped, and whatever else could steer a terminal is replaced.
std::string as_plain_line(std::string_view bytes) {
  const std::string whole = sys::as_utf8(bytes);
  std::string text;
  for (std::string_view rest = whole; !rest.empty();) {
    const auto byte = static_cast<unsigned char>(rest[0]);
    std::size_t length = 1;
    if (rest.starts_with("\x1b[")) {
      length = std::min(rest.find_first_not_of("0123456789;?", 2), rest.size() - 1) + 1;
      if (static_cast<unsigned char>(rest[length - 1]) >= 0x80) --length;
    } else if (byte == 0xc2 && static_cast<unsigned char>(rest.at(1)) < 0xa0) {
      length = 2;
      text += '?';
    } else {
      text += (byte < ' ' && byte != '\t') || byte == 0x7f ? '?' : rest[0];
    }
    rest.remove_prefix(length);
  }
  return text;
}

}  // namespace

void BuildLog::begin_step(std::string step) {
  end_output();
  step_ = std::move(step);
  recent_.clear();
}

void BuildLog::say(model::LogLevel level, std::string_view text) {
  lines_.push_back({sys::now(), step_, level, as_plain_line(text.substr(0, kMaxLineBytes))});
  changed.notify();
}

void BuildLog::add_output(std::string_view bytes) {
  for (const char byte : bytes) {
    // Of a progress bar, which goes back and writes over itself, only the last state is kept.
    if (std::exchange(is_after_return_, byte == '\r') && byte != '\n' && byte != '\r') unended_.clear();
    if (byte != '\n' && byte != '\r') unended_ += byte;
    if (byte == '\n' || unended_.size() >= kMaxLineBytes) add_output_line();
  }
}

void BuildLog::end_output() {
  if (!unended_.empty()) add_output_line();
}

void BuildLog::add_output_line() {
  output_bytes_ += unended_.size();
  if (++output_lines_ <= kMaxOutputLines && output_bytes_ <= kMaxOutputBytes) {
    say(model::LogLevel::output, unended_);
  } else if (!std::exchange(is_full_, true)) {
    say(model::LogLevel::info, "the log is full: from here on only a failure's last output is shown");
  }
  recent_.push_back(std::exchange(unended_, {}));
  if (recent_.size() > kRecentLines) recent_.pop_front();
}

std::string BuildLog::recent_output() const {
  std::string text;
  for (const std::string& line : recent_) text += "\n" + as_plain_line(line.substr(0, 400));
  return text;
}

}  // namespace paddock::control
