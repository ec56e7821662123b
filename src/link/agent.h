#pragma once

#include <memory>

#include "link/connection.h"
#include "link/protocol.h"
#include "model/node.h"

namespace paddock::link {

// The guest's agent, as the host calls it.
class Agent final : public model::Guest {
 public:
  explicit Agent(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  // Adds the time and fresh entropy to `identity`.
  Task<> identify(Identity identity, Deadline deadline);
  // Whether it answers by the deadline.
  Task<bool> ping(Deadline deadline);
  // Returns once the guest has nothing left to do, as a VM should before it is frozen or captured.
  Task<> settle(Deadline deadline);
  Task<CommandActivity> activity(Deadline deadline);
  // Runs one of our own commands, and returns its output. Throws unless it succeeds.
  Task<std::string> run(std::vector<std::string> argv, Deadline deadline);

  Task<std::unique_ptr<model::ProcessStream>> attach(model::AttachRequest request) override;
  Task<model::ProcessPage> list(model::ProcessQuery query) override;
  Task<model::ProcessInfo> get(std::string process_id) override;
  Task<> signal(model::SignalRequest request) override;
  Task<> write_input(model::InputRequest request, std::string data, Deadline deadline) override;
  Task<> resize(model::ResizeRequest request) override;
  Task<model::GuestStats> stats() override;
  Task<> quiesce() override;

  // agent_files.cpp
  Task<model::FileResult> work_on_files(model::FileRequest request, model::ByteSource input) override;
  Task<model::FileReading> read_files(model::FileRequest request) override;
  Task<std::unique_ptr<model::FileWatch>> watch(model::WatchRequest request) override;
  Task<model::KeptEvents> use_kept_watch(model::KeptWatchRequest request) override;
  Task<model::ChangeReport> track_changes(model::ChangeRequest request) override;
  Task<std::unique_ptr<sys::Duplex>> connect(std::uint16_t port, bool skips_loopback) override;

 private:
  std::shared_ptr<Connection> connection_;
};

}  // namespace paddock::link
