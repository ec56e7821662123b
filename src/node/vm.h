#pragma once

#include <memory>
#include <optional>

#include "egress/tap.h"
#include "image/image.h"
#include "link/agent.h"
#include "node/host.h"

namespace paddock::node {

// A template that has booted at one size, loaded and ready to be cloned.
struct BootSnapshot {
  image::Image image;
  model::Size size;
  engine::MemoryImage memory;
  sys::Fd scratch_disk;  // As it was at the capture.
};

// One VM with all that belongs to it on this host: its folder, its VMM and its link. Whoever makes one
// ends it with `destroy` or `release`, also after a failed start.
class Vm {
 public:
  // A new id, unless this stands for a folder that exists.
  explicit Vm(Host& host, std::string id = "");

  const std::string& id() const { return id_; }
  fs::path scratch_disk() const { return folder_ / "scratch.ext4"; }

  Task<> boot(const image::Image& image, model::Size size);
  Task<> restore(std::shared_ptr<const BootSnapshot> snapshot);
  // Takes over the VMM that an earlier server left, or fails at once if it is gone.
  void adopt();

  // These need a VM that has been started.
  engine::Machine& machine() { return *machine_; }
  const std::shared_ptr<link::Agent>& agent() const { return agent_; }
  // Until a gateway reads `tap`, the guest's traffic goes nowhere.
  Task<> open_tap();
  // Before a restore: the tap is then opened while the VMM loads.
  void plan_tap() { wants_tap_ = true; }
  const std::shared_ptr<const egress::TapSockets>& tap() const { return tap_; }
  // Leaves out the authority if this guest has it already.
  Task<> identify(link::Identity identity, Deadline deadline);
  bool has_authority() const { return has_authority_; }
  // Runs the template's usual programs, and leaves the guest idle.
  Task<> warm_up(const image::Image& image, std::optional<std::string> authority = std::nullopt);
  // Saves it at one moment, and lets it go on. `memory` holds what it was restored from or last captured
  // into, if anything; the other two are empty. Calls to the agent carry on afterwards.
  Task<> capture(const sys::Fd& memory, const sys::Fd& devices, const sys::Fd& scratch);

  // Null before a restore.
  const BootSnapshot* snapshot() const { return snapshot_.get(); }
  void set_held(bool held);
  // What errors call this VM.
  void set_sandbox_id(std::string sandbox_id) { sandbox_id_ = std::move(sandbox_id); }

  const std::optional<model::Failure>& failure() const { return failure_; }
  // Returns whether it has failed.
  Task<bool> wait_for_failure(Deadline deadline);

  // Ends the VMM and keeps the disk.
  Task<> halt();
  Task<> destroy();
  // Leaves it running for the next server.
  Task<> release();

 private:
  engine::MachineSpec spec_for(const image::Image& image, model::Size size) const;
  void supervise(std::unique_ptr<engine::Machine> machine);
  void begin_tap(const sys::Process& vmm);
  Task<> make_tap(sys::Fd vmm);
  void connect_link();
  Task<> stop_supervising();
  Task<> save(const sys::Fd& memory, const sys::Fd& devices, const sys::Fd& scratch);
  Task<> carry_on();
  Task<> carry_link();
  Task<> watch_machine();
  Task<> watch_agent();
  void fail(model::Failure failure);

  Host& host_;
  std::string id_;
  std::string sandbox_id_;
  fs::path folder_;
  std::shared_ptr<const BootSnapshot> snapshot_;
  std::unique_ptr<engine::Machine> machine_;
  std::shared_ptr<link::Connection> connection_;
  std::shared_ptr<link::Agent> agent_;
  std::shared_ptr<const egress::TapSockets> tap_;
  bool wants_tap_ = false;
  bool making_tap_ = false;
  std::optional<Error> tap_error_;
  sys::Event tap_made_;
  bool has_authority_ = false;
  std::optional<model::Failure> failure_;
  bool capturing_ = false;
  sys::Event failed_;
  std::optional<sys::TaskGroup> link_;
  sys::TaskGroup supervision_;
};

}  // namespace paddock::node
