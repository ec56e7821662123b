#include "cli/context.h"

#include <poll.h>

#include "cli/output.h"
#include "image/cache.h"

namespace paddock::cli {
namespace {

void write_stderr(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

const char* name_of_stream(int fd) {
  return std::array{"stdin", "stdout", "stderr", "the file"}.at(std::min(fd, 3));
}

std::string read_available(int fd) {
  std::string data(256 * kKiB, '\0');
  std::size_t filled = 0;
  // Waits for the first bytes, then takes what else is there already.
  pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
  while (filled < data.size() && ::poll(&readable, 1, filled == 0 ? -1 : 0) == 1) {
    const ssize_t count = ::read(fd, &data[filled], data.size() - filled);
    if (count < 0 && errno == EAGAIN) continue;
    // A background job gets EIO from its terminal, which counts as the end of input.
    if (count == 0 || (count < 0 && errno == EIO && ::isatty(fd) == 1)) break;
    filled += sys::check(count, "read {}", name_of_stream(fd));
    if (::isatty(fd) == 1) break;  // A terminal reports its end of input only once.
  }
  data.resize(filled);
  return data;
}

}  // namespace

Task<std::string> Context::read(int fd) {
  if (!reader_) reader_.emplace(1);
  const auto data = std::make_shared<std::string>();
  std::function<void()> job = [data, fd] { *data = read_available(fd); };
  co_await reader_->run_abandonable(std::move(job));
  co_return std::move(*data);
}

Task<> Context::write(int fd, std::string data) {
  if (!writer_) writer_.emplace(1);
  return writer_->run_abandonable(
      [fd, data = std::move(data)] { sys::write_all(fd, data, name_of_stream(fd)); });
}

void Context::show_progress(std::string_view text) {
  if (text.empty() || text == progress_) return;
  if (::isatty(STDERR_FILENO) == 1) {
    // Without wrapping, so that a narrow terminal keeps to one line.
    write_stderr(fmt::format("\r\033[K\033[?7lpaddock: {}\033[?7h", text));
  } else if (image::step_of(text) != image::step_of(progress_) || Clock::now() > next_line_due_) {
    tell(text);
    next_line_due_ = after(10s);
  }
  progress_ = text;
}

void Context::show_status(std::string_view text) {
  if (::isatty(STDERR_FILENO) == 1) show_progress(text);
}

void Context::end_progress() {
  if (!std::exchange(progress_, "").empty() && ::isatty(STDERR_FILENO) == 1) write_stderr("\r\033[K");
}

void print(std::string_view text) { sys::write_all(STDOUT_FILENO, text, "stdout"); }

void tell(std::string_view message) { write_stderr(fmt::format("paddock: {}\n", printable(message))); }

}  // namespace paddock::cli
