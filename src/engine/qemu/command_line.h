#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace paddock::engine::qemu {

constexpr const char* kProgram = "qemu-system-x86_64";
constexpr const char* kConsoleDevice = "console";

constexpr std::string_view kKernelArguments =
    "console=ttyS0 quiet panic=-1 reboot=t nowatchdog cryptomgr.notests tsc=reliable no_timer_check "
    // Translated code is found by address, so with fixed addresses each program is translated once.
    "norandmaps "
    // An emulated CPU does not speculate.
    "mitigations=off "
    // Accounting, and hardening against the guest's own users, who have sudo. Emulated, each one shows.
    "audit=0 psi=0 init_on_alloc=0 randomize_kstack_offset=off";

// Where QEMU finds its files and descriptors, as it sees them.
struct Layout {
  fs::path program;
  fs::path template_disk;
  fs::path scratch_disk;
  fs::path memory;
  std::optional<BootFiles> boot;  // Without these, QEMU waits for `load_devices`.
  int monitor_listener = -1;
  int link_listener = -1;
  int tap = -1;
};

std::vector<std::string> command_line(const Layout& layout, const model::Size& size);

}  // namespace paddock::engine::qemu
