#include "engine/engines.h"

#include "engine/firecracker/engine.h"
#include "engine/qemu/engine.h"
#include "engine/vmm.h"

namespace paddock::engine {

std::unique_ptr<Engine> make_engine(std::string_view name, Loop& loop, sys::Workers& workers,
                                    const RateLimits& limits) {
  if (name == kQemuEmulated)
    return std::make_unique<qemu::QemuEngine>(loop, workers, qemu::Accelerator::emulation, limits);
  require_kvm();
  if (name == kQemuKvm)
    return std::make_unique<qemu::QemuEngine>(loop, workers, qemu::Accelerator::kvm, limits);
  return std::make_unique<firecracker::FirecrackerEngine>(loop, workers, limits);
}

std::unique_ptr<Machine> adopt_machine(Loop& loop, sys::Workers& workers, const fs::path& folder) {
  auto process = jail::find(folder / kPidFile);
  if (!process) return nullptr;
  if (fs::exists(folder / qemu::kMonitorSocket)) {
    return std::make_unique<qemu::QemuMachine>(
        loop, workers, qemu::QemuMachine::Parts{.folder = folder, .process = std::move(*process)});
  }
  return std::make_unique<firecracker::FirecrackerMachine>(
      loop, workers, firecracker::FirecrackerMachine::Parts{folder, std::move(*process)});
}

}  // namespace paddock::engine
