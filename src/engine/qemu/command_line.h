#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace paddock::engine::qemu {

constexpr const char* kProgram = "qemu-system-x86_64";
constexpr const char* kConsoleDevice = "console";
constexpr const char* kScratchNode = "scratch-node";
// Raised with any change here that a captured machine would not survive.
constexpr int kDevicesVersion = 1;

enum class Accelerator : std::uint8_t { emulation, kvm };

// Where QEMU finds its files and descriptors, as it sees them.
struct Layout {
  fs::path program;
  std::vector<fs::path> template_disks;
  fs::path scratch_disk;
  std::optional<fs::path> memory;  // Without an image, it begins as zeros.
  std::optional<BootFiles> boot;   // Without these, QEMU waits to be loaded.
  int monitor_listener = -1;
  int link_listener = -1;
  int tap = -1;
};

std::string kernel_arguments(Accelerator accelerator);
std::vector<std::string> command_line(const Layout& layout, const model::Size& size, Accelerator accelerator,
                                      const RateLimits& limits);

}  // namespace paddock::engine::qemu
