#include "guest/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "sys/error.h"
#include "sys/files.h"

namespace paddock::guest {

Terminal open_terminal(const Account& account, model::TerminalSize size) {
  Terminal terminal{sys::open_file("/dev/ptmx", O_RDWR | O_NOCTTY), {}};
  sys::check(::unlockpt(terminal.ours.get()), "unlock a terminal");
  terminal.theirs = sys::Fd(sys::check(
      ::ioctl(terminal.ours.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
  sys::check(::fchown(terminal.theirs.get(), account.uid, -1), "hand over a terminal");
  termios modes{};
  ::tcgetattr(terminal.theirs.get(), &modes);
  modes.c_iflag |= IUTF8;  // Backspace takes a whole character.
  ::tcsetattr(terminal.theirs.get(), TCSANOW, &modes);
  resize_terminal(terminal.ours.get(), size);
  return terminal;
}

void resize_terminal(int terminal, model::TerminalSize size) {
  const winsize window{.ws_row = size.rows, .ws_col = size.cols};
  sys::check(::ioctl(terminal, TIOCSWINSZ, &window), "resize the terminal");
}

}  // namespace paddock::guest
