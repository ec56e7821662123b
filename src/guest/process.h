#pragma once

#include <array>
#include <list>
#include <memory>
#include <optional>

#include "guest/cgroups.h"
#include "guest/input_pipe.h"
#include "guest/launch.h"
#include "guest/output_log.h"
#include "guest/sink.h"
#include "link/channel.h"

namespace paddock::guest {

// One command, from its start until its record is dropped.
class Process : public std::enable_shared_from_this<Process> {
 public:
  struct Services {
    Poller& poller;
    Cgroups& cgroups;
    Sink& sink;
    std::function<void()> on_output;
  };

  // `env` is the complete environment.
  Process(Services& services, std::string id, const model::Command& command, const model::Environment& env,
          const Account& account);

  // Streams the process's events to `channel`.
  void attach(const std::shared_ptr<link::Channel>& channel, const model::AttachRequest& request);
  // Gives up on a reader that a new epoch has cut off.
  void expect_no_reader();
  void signal(const model::SignalRequest& request);
  void resize(model::TerminalSize size);
  InputPipe& input() { return input_; }

  // The main process has been reaped.
  void on_reaped(int wait_status);

  const model::ProcessInfo& info() const { return info_; }
  Deadline started_at() const { return started_at_; }
  bool failed_to_start() const { return start_failure_.has_value(); }
  bool reaped() const { return wait_status_.has_value(); }
  const std::optional<Deadline>& finished_at() const { return finished_at_; }

  std::size_t retained() const { return log_.cost(); }
  // Keeps what an attached reader has yet to get.
  void retain_at_most(std::size_t limit);

 private:
  struct Reader {
    std::shared_ptr<link::Channel> channel;
    std::uint64_t next_seq = 0;
    std::optional<model::OutputGap> gap;
    bool greeted = false;
  };

  void on_launched();
  void on_timeout();
  std::size_t read_output(std::size_t index);
  void kill_tree();
  void finish_when_done();
  void finish();
  model::ProcessExit describe_exit();
  void serve_readers();
  // False once the reader is done.
  bool serve(Reader& reader);

  Services& services_;
  model::ProcessInfo info_;
  bool wait_for_pipes_;
  bool has_terminal_;
  model::SignalTarget timeout_target_;
  std::unique_ptr<Launch> launch_;
  Cgroup* cgroup_ = nullptr;
  std::optional<Watch> launch_pipe_;
  std::array<std::optional<Watch>, 2> outputs_;
  InputPipe input_;
  std::optional<Timer> timeout_;
  std::optional<Timer> grace_;
  std::optional<Timer> reader_expected_;

  OutputLog log_;
  std::list<Reader> readers_;
  std::size_t read_since_reaped_ = 0;

  std::optional<Error> start_failure_;
  std::optional<int> wait_status_;
  bool timed_out_ = false;
  Deadline started_at_ = Clock::now();
  std::optional<Deadline> finished_at_;
};

}  // namespace paddock::guest
