#pragma once

#include "guest/accounts.h"
#include "model/process.h"
#include "sys/fd.h"

namespace paddock::guest {

// A pseudo-terminal.
struct Terminal {
  sys::Fd ours;
  sys::Fd theirs;
};

Terminal open_terminal(const Account& account, model::TerminalSize size);
void resize_terminal(int terminal, model::TerminalSize size);

}  // namespace paddock::guest
