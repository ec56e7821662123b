#pragma once

#include <memory>

#include "engine/engine.h"
#include "jail/jail.h"
#include "sys/workers.h"

namespace paddock::engine::firecracker {

// Relative to the VMM's working directory.
constexpr const char* kRunFolder = "run";
constexpr const char* kApiSocket = "run/api.sock";
constexpr const char* kVsockSocket = "run/vsock.sock";

// The descriptors that it starts with. The guest's console is its stdout.
enum : std::uint8_t { kLogFd = jail::kFirstFd, kImageMemoryFd, kImageDevicesFd };

// A Firecracker process, however it was started.
class FirecrackerMachine final : public Machine {
 public:
  struct Parts {
    fs::path folder;
    sys::Process process;
    // Pipes. After adoption they are unset, and are opened through the process.
    sys::Fd console;
    sys::Fd log;
    bool stays_paused = false;  // After its restore.
  };

  FirecrackerMachine(Loop& loop, sys::Workers& workers, Parts parts);

  // A request to its API. If that fails because it has ended, the error says why it did.
  Task<json::value> request(const char* method, std::string path, json::value body);

  const sys::Process& process() const override { return process_; }
  Task<sys::Stream> connect_link() override;
  Task<> wait_for_hang_up() override { co_return; }  // A snapshot resets vsock anyway.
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
  // What is known of a pause made through the API.
  enum class ApiPause : std::uint8_t { none, unknown, with_snapshot };

  Task<sys::Fd> connect(const char* socket);
  Task<json::value> exchange(const char* method, std::string path, json::value body);
  Task<> write_snapshot();
  sys::Extents gather_changes(std::uint64_t memory_size) const;
  void signal_run_state() const;
  Task<> follow(std::optional<sys::Stream>& pipe, std::string& text);
  Task<> wait_for_exit();
  Task<> read_until_fault(std::optional<model::Failure>& fault);
  std::optional<model::Failure> reported_fault() const;
  model::Failure explain_exit();

  Loop& loop_;
  sys::Workers& workers_;
  fs::path folder_;
  sys::Process process_;
  sys::Fd working_directory_;
  std::optional<sys::Stream> console_pipe_;
  std::optional<sys::Stream> log_pipe_;
  std::string console_;
  std::string log_;
  sys::Event text_added_;
  std::uint64_t memory_kills_at_start_;
  std::optional<sys::ExitStatus> exit_status_;
  ApiPause api_pause_;
  bool paused_ = false;
  bool held_ = false;
};

// A pipe that never blocks its writer, and keeps what is in it while no server is reading.
sys::Fd make_output_pipe();

}  // namespace paddock::engine::firecracker
