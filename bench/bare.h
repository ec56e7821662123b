#pragma once

#include "node/templates.h"

namespace paddock::bench {

// What a VMM saves by its own means, and a copy of its disk.
struct BareSave {
  fs::path folder;

  fs::path state() const { return folder / "state"; }  // With QEMU, the memory is in it too.
  fs::path memory() const { return folder / "memory"; }
  fs::path disk() const { return folder / "disk"; }
  std::uint64_t bytes() const;
};

// The baseline: the VMM driven directly, with Paddock's own snapshot and command line. There is no server,
// store, jail, pool or identity message.
class BareVm {
 public:
  BareVm(node::Host& host, const node::BootSnapshot& snapshot);

  // These two run `echo`, and return when its output arrived.
  Task<Deadline> start_and_echo();
  // It takes the saved disk, unless others need that too.
  Task<Deadline> load_and_echo(const BareSave& save, bool copies_disk);
  Task<> run(std::vector<std::string> argv);
  // It stays paused.
  Task<> save(const BareSave& save, bool synced);
  Task<> destroy();

 private:
  fs::path scratch() const;
  // From the template, if there is no save.
  Task<Deadline> restore_and_echo(const BareSave* save);
  Task<> restore_qemu(const BareSave* save);
  Task<> restore_firecracker(const BareSave* save);
  Task<> carry_link();

  node::Host& host_;
  const node::BootSnapshot& snapshot_;
  fs::path folder_;
  std::unique_ptr<engine::Machine> machine_;
  std::shared_ptr<link::Connection> connection_ = std::make_shared<link::Connection>();
  sys::TaskGroup tasks_;
};

}  // namespace paddock::bench
