#pragma once

#include "engine/engine.h"
#include "engine/qemu/command_line.h"
#include "engine/qemu/machine.h"

namespace paddock::engine::qemu {

// QEMU's `microvm` machine, in a jail.
class QemuEngine final : public Engine {
 public:
  // Throws if QEMU is not installed.
  QemuEngine(Loop& loop, sys::Workers& workers, Accelerator accelerator, RateLimits limits);

  std::string name() const override { return accelerator_ == Accelerator::kvm ? kQemuKvm : kQemuEmulated; }
  std::string fingerprint() const override { return fingerprint_; }
  model::Fit fit() const override;
  // QEMU 7.2 opens the file for writing even to map it privately.
  bool maps_read_only_files() const override { return false; }
  bool takes_patches() const override { return true; }
  Task<std::unique_ptr<Machine>> boot(MachineSpec spec, BootFiles files) override;
  Task<std::unique_ptr<Machine>> restore(MachineSpec spec, const MemoryImage& image,
                                         const sys::Fd& devices) override;

 private:
  // Blocks. A boot has `files`, and a restore has the other two.
  QemuMachine::Parts launch(const MachineSpec& spec, const sys::Fd& memory,
                            const std::optional<BootFiles>& files, const sys::Fd& devices) const;

  Loop& loop_;
  sys::Workers& workers_;
  Accelerator accelerator_;
  RateLimits limits_;
  fs::path program_;
  std::string fingerprint_;
};

}  // namespace paddock::engine::qemu
