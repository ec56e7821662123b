#pragma once

#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/qemu/monitor.h"
#include "sys/process_memory.h"
#include "sys/workers.h"

namespace paddock::engine::qemu {

constexpr const char* kMonitorSocket = "monitor.sock";
constexpr const char* kLinkSocket = "link.sock";

// A QEMU process, however it was started.
class QemuMachine final : public Machine {
 public:
  struct Parts {
    fs::path folder;
    sys::Process process;
    sys::Fd output;  // The read end of its stderr; unset after adoption.
  };

  QemuMachine(Loop& loop, sys::Workers& workers, Parts parts);

  // Completes a restore. `fd` is QEMU's own descriptor for the device state.
  Task<> load(int fd, const MachineSpec& spec);
  // Runs `migrate` or `migrate-incoming` to its end.
  Task<> migrate(std::string_view command, std::string uri);
  Task<json::value> execute(std::string_view command, std::string arguments = "{}", int fd = -1);

  const sys::Process& process() const override { return parts_.process; }
  Task<sys::Stream> connect_link() override;
  Task<> wait_for_hang_up() override;
  Task<> pause() override;
  Task<> resume() override;
  void set_held(bool held) override;
  Task<Capture> capture(model::Size size) override;
  Task<bool> mark_disk(std::string name, std::string keep) override;
  Task<std::optional<sys::Extents>> disk_writes_since(std::string mark, model::Size size) override;
  Task<std::string> console() override;
  std::string known_console() const override { return console_; }
  Task<model::Failure> wait_for_failure() override;
  Task<> kill() override;
  Task<> release() override;

 private:
  // Outlives the machine if that is destroyed without `kill` or `release`, until its reader has stopped.
  struct Observer;

  static Task<> observe(std::shared_ptr<Observer> observer);
  Monitor& monitor();
  Task<std::shared_ptr<const sys::ProcessMemory>> guest_memory(model::Size size);
  Task<std::optional<model::Failure>> explain_stop();
  Task<model::Failure> explain_exit();

  Loop& loop_;
  sys::Workers& workers_;
  Parts parts_;
  std::uint64_t memory_kills_at_start_;
  std::string console_;
  std::shared_ptr<Observer> observer_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::engine::qemu
