#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace paddock::engine::qemu {

constexpr const char* kProgram = "qemu-system-x86_64";
constexpr const char* kConsoleDevice = "console";

enum class Accelerator : std::uint8_t { emulation, kvm };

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

std::string kernel_arguments(Accelerator accelerator);
std::vector<std::string> command_line(const Layout& layout, const model::Size& size, Accelerator accelerator,
                                      const RateLimits& limits);

}  // namespace paddock::engine::qemu
