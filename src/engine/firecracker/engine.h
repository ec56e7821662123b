#pragma once

#include "engine/engine.h"
#include "engine/firecracker/machine.h"
#include "engine/firecracker/program.h"

namespace paddock::engine::firecracker {

// Firecracker, in our jail and under its own seccomp filters.
class FirecrackerEngine final : public Engine {
 public:
  // Throws if there is no Firecracker that fits.
  FirecrackerEngine(Loop& loop, sys::Workers& workers, RateLimits limits);

  std::string name() const override { return kFirecracker; }
  std::string fingerprint() const override { return fingerprint_; }
  model::Fit fit() const override;
  bool maps_read_only_files() const override { return true; }
  // It loads memory and devices in one step, in which the devices read and write that memory.
  bool takes_patches() const override { return false; }
  Task<std::unique_ptr<Machine>> boot(MachineSpec spec, BootFiles files) override;
  Task<std::unique_ptr<Machine>> restore(MachineSpec spec, const MemoryImage& image,
                                         const sys::Fd& devices) override;

 private:
  // Blocks. A boot has `files`, and a restore has the other two.
  FirecrackerMachine::Parts launch(const MachineSpec& spec, const std::optional<BootFiles>& files,
                                   const MemoryImage& image, const sys::Fd& devices) const;

  Loop& loop_;
  sys::Workers& workers_;
  RateLimits limits_;
  Program program_;
  std::string fingerprint_;
};

std::vector<std::string> command_line(const fs::path& program);
// The body of PUT /snapshot/load, for the image in the VMM's descriptors unless a file is named.
json::object restore_request(const std::optional<std::string>& memory_file = std::nullopt);

}  // namespace paddock::engine::firecracker
