#pragma once

#include "image/image.h"
#include "link/agent.h"
#include "node/host.h"
#include "node/vm_tap.h"

namespace paddock::node {

// What a VM is restored from, but for its disk.
struct Seed {
  image::Image image;
  model::Origin origin;
  std::shared_ptr<const engine::MemoryImage> memory;
  std::shared_ptr<const sys::Fd> devices;
  std::function<Task<>(const sys::Writer&)> patch;  // As in `engine::MachineSpec`.
};

// A template that has booted at one size, loaded and ready to be cloned.
struct BootSnapshot : Seed {
  fs::path folder;       // In the cache.
  sys::Fd scratch_disk;  // As it was at the capture.
  std::string names;     // The stand-in addresses that its apps have learnt.
};

// The files in a VM's folder that are ours and not its engine's.
struct VmFolder {
  fs::path path;

  fs::path scratch_disk() const { return path / "scratch.ext4"; }
  fs::path names() const { return path / "names"; }
  // Where disks share blocks: a clone of the disk at a snapshot's moment, which shows what has changed since.
  fs::path disk_at(const std::string& moment) const { return path / (moment + ".moment"); }
  // Makes that clone, and removes all earlier ones but `keep`. It blocks.
  void clone_disk(const std::string& moment, const std::string& keep) const;
  // Makes the disk durable, with its name. It blocks.
  void sync_disk() const;
  // Where the image that the VM maps differs from its booted template.
  fs::path overlay() const { return path / "overlay.extents"; }
};

// One VM with all that belongs to it on this host: its folder, its VMM and its link. Whoever makes one
// ends it with `destroy`, `halt` or `release`, also after a failed start.
class Vm {
 public:
  // A new id, unless this stands for a folder that exists.
  explicit Vm(Host& host, std::string id = "");

  const std::string& id() const { return id_; }
  const VmFolder& folder() const { return folder_; }

  // From the disk in its folder, which is made if there is none.
  Task<> boot(const image::Image& image, model::Size size);
  Task<> restore(std::shared_ptr<const BootSnapshot> snapshot);
  // Its folder has the disk. It stays paused.
  Task<> load(const Seed& seed) { return start(seed, true); }
  // Takes over the VMM that an earlier server left, or fails at once if it is gone. Pause or resume it next.
  void adopt();
  // Before a restore: the tap is then opened while the VMM loads.
  void plan_tap() { wants_tap_ = true; }

  // These need a VM that has been started.
  engine::Machine& machine();
  const std::shared_ptr<link::Agent>& agent() const { return agent_; }
  const std::shared_ptr<link::Connection>& connection() const { return connection_; }
  Task<> open_tap() { return tap_.open(machine().process()); }
  const std::shared_ptr<const egress::TapSockets>& tap() const { return tap_.sockets(); }
  // Leaves out the authority if this guest has it already.
  Task<> identify(link::Identity identity, Deadline deadline);
  bool has_authority() const { return has_authority_; }
  // Returns once the agent of a guest that has booted answers.
  Task<> greet(const image::Image& image, std::optional<std::string> authority = std::nullopt);
  // The same, and then runs the template's usual programs, and leaves the guest idle.
  Task<> warm_up(const image::Image& image, std::optional<std::string> authority = std::nullopt);

  // After a boot, once the guest has its identity. Otherwise they are running, and this does nothing.
  Task<> launch_apps();

  // It can be captured only with the link cut: a stopped VMM still changes its memory when the link is read.
  enum class Link : std::uint8_t { kept, cut };
  // Calls to the agent wait meanwhile, and carry on afterwards.
  Task<> pause(Link link);
  Task<> resume();
  bool is_paused() const { return paused_; }
  // Pauses it. What has changed is relative to its booted template.
  Task<engine::Capture> capture(model::Size size);

  // Null unless `restore` started it.
  const BootSnapshot* snapshot() const { return snapshot_.get(); }
  void set_held(bool held);

  // What errors call this VM.
  void set_sandbox_id(std::string sandbox_id) { sandbox_id_ = std::move(sandbox_id); }
  const std::optional<model::Failure>& failure() const { return failure_; }
  void fail(model::Failure failure);
  // As it was when the VMM was ended.
  const std::string& last_console() const { return last_console_; }
  // Returns whether it has failed.
  Task<bool> wait_for_failure(Deadline deadline);

  // Ends the VMM, also one that a crash has left, and keeps what a boot needs. Calls to the agent learn that
  // the sandbox is now in `state`.
  Task<> halt(model::SandboxState state);
  Task<> destroy(model::SandboxState state = model::SandboxState::deleting);
  // Leaves it running for the next server.
  Task<> release();

 private:
  engine::MachineSpec spec_for(const image::Image& image, model::Size size) const;
  Task<> start(const Seed& seed, bool stays_paused);
  void supervise(std::unique_ptr<engine::Machine> machine, bool paused);
  Task<> run_if_present(std::vector<std::string> argv, Deadline deadline);
  Task<> cut_link();
  Task<> end_machine(model::SandboxState state);
  Task<> carry_link();
  Task<> watch_greeting(Duration patience, bool& is_silent);
  Task<> watch_machine();
  Task<> watch_agent();

  Host& host_;
  std::string id_;
  std::string sandbox_id_;
  VmFolder folder_;
  std::shared_ptr<const BootSnapshot> snapshot_;
  std::shared_ptr<const engine::MemoryImage> memory_;  // So that others find it loaded.
  std::unique_ptr<engine::Machine> machine_;
  std::shared_ptr<link::Connection> connection_;
  std::shared_ptr<link::Agent> agent_;
  VmTap tap_;
  std::vector<model::App> unlaunched_apps_;
  bool wants_tap_ = false;
  bool has_authority_ = false;
  bool paused_ = false;
  std::uint64_t pauses_ = 0;  // And resumes.
  std::optional<model::Failure> failure_;
  std::string last_console_;
  sys::Event failed_;
  std::optional<sys::TaskGroup> link_;
  sys::TaskGroup supervision_;
};

}  // namespace paddock::node
