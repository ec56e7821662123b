#pragma once

#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/qemu/monitor.h"
#include "sys/process.h"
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
    sys::Fd output;       // The read end of its stderr; unset after adoption.
    sys::Fd boot_memory;  // The file that a booted guest's memory is in.
  };

  QemuMachine(Loop& loop, sys::Workers& workers, Parts parts);

  // Completes a restore, and runs the guest. `fd` is QEMU's own descriptor for the device state.
  Task<> load_devices(int fd);

  const sys::Process& process() const override { return parts_.process; }
  Task<sys::Stream> connect_link() override;
  Task<> pause() override;
  Task<> resume() override;
  void set_held(bool held) override;
  Task<> capture(const sys::Fd& memory, const sys::Fd& devices) override;
  Task<std::string> console() override;
  Task<model::Failure> wait_for_failure() override;
  Task<> kill() override;
  Task<> release() override;

 private:
  // Outlives the machine if that is destroyed without `kill` or `release`, until its reader has stopped.
  struct Observer;

  static Task<> observe(std::shared_ptr<Observer> observer);
  Task<json::value> execute(std::string_view command, std::string arguments = "{}", int fd = -1);
  Task<> migrate(std::string_view command, std::string uri);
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
