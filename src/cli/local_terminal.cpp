#include "cli/local_terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <csignal>

namespace paddock::cli {
namespace {

// The other signals that end a process come as events.
constexpr std::array kFatalSignals{SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGUSR1, SIGUSR2, SIGALRM};

termios modes_before_raw;  // Where a signal handler finds them.

extern "C" void restore_modes_and_die(int signal) {
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes_before_raw);
  static_cast<void>(std::raise(signal));
}

sigset_t terminal_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGWINCH, SIGCONT}) ::sigaddset(&signals, signal);
  return signals;
}

sys::Fd open_terminal_signals() {
  const sigset_t signals = terminal_signals();
  return sys::Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch the terminal's size"));
}

}  // namespace

model::TerminalSize local_terminal_size() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    winsize window{};
    if (::ioctl(fd, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 && window.ws_row > 0)
      return {window.ws_col, window.ws_row};
  }
  return {80, 24};
}

RawMode::RawMode() : is_terminal_(::tcgetattr(STDIN_FILENO, &modes_before_raw) == 0) {
  if (!is_terminal_) return;
  struct sigaction action{};
  action.sa_handler = restore_modes_and_die;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : kFatalSignals) ::sigaction(signal, &action, nullptr);
  renew();
}

RawMode::~RawMode() {
  if (is_terminal_) ::tcsetattr(STDIN_FILENO, TCSANOW, &modes_before_raw);
}

void RawMode::renew() const {
  termios raw = modes_before_raw;
  ::cfmakeraw(&raw);
  if (is_terminal_) ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void reset_screen() {
  // The main screen, plain text and a cursor; no reports of the mouse, of focus or of pastes; plain keys.
  constexpr std::string_view kReset =
      "\033[?1047l\033[m\033[?25h\033[?1000;1002;1003;1004;1006;2004l\033[?1l\033>\r\n";
  pollfd writable{.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
  if (::isatty(STDOUT_FILENO) == 1 && ::poll(&writable, 1, 200) == 1)
    std::ignore = ::write(STDOUT_FILENO, kReset.data(), kReset.size());
}

void TerminalChanges::hold_signals() {
  const sigset_t signals = terminal_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

TerminalChanges::TerminalChanges(Loop& loop) : signals_(loop, open_terminal_signals()) {}

Task<> TerminalChanges::next() {
  signalfd_siginfo info{};
  while (::read(signals_.fd(), &info, sizeof info) != sizeof info)
    co_await signals_.readable(kUntilCancelled);
}

}  // namespace paddock::cli
