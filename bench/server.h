#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/client.h"

namespace paddock::bench {

struct Timing {
  Deadline done_at;
  Duration guest_time{};  // As the server reports it.
};

struct Created {
  std::string id;
  Timing timing;
};

// A real `paddock serve`, used through its public API.
class Server {
 public:
  Server(Loop& loop, fs::path home, const std::string& settings);

  const fs::path& home() const { return home_; }
  pid_t pid() const { return process_.pid(); }
  // The pid of its one sandbox's VMM.
  std::string only_vmm() const;

  Task<> wait_for_full_pool();
  // Builds it on `base` by one step, and gives it a pool.
  Task<> add_template(std::string name);
  Task<Created> create(json::value network_policy, std::string template_name = "base");
  Task<Created> create() { return create(json::value()); }
  // `done_at` is when the first output arrived; the call returns once the command has succeeded.
  Task<Timing> run(std::string sandbox_id, std::vector<std::string> argv);
  Task<Timing> echo(std::string sandbox_id);
  Task<bool> came_from_pool(std::string sandbox_id);
  Task<> remove(std::string sandbox_id);
  // Returns when it has succeeded, with its result.
  Task<json::value> act(std::string sandbox_id, std::string verb, json::value body = {});
  Task<std::string> create_with(json::object fields);
  Task<std::vector<std::string>> fork(std::string sandbox_id, int count);
  Task<> list_processes(std::string sandbox_id);
  Task<std::size_t> count_in_state(std::string state);
  Task<std::uint64_t> stored_bytes();
  Task<std::uint64_t> newest_snapshots_added_bytes();
  Task<> prune();
  // A figure of the server's /proc/PID/status, in bytes.
  std::uint64_t memory(const char* name) const;
  // Deletes every sandbox and snapshot.
  Task<> clear();

  // Deletes the sandboxes that are left, and ends the server.
  Task<> stop();

 private:
  Task<json::value> finish(http::ClientRequest request);

  fs::path home_;
  sys::Process process_;
  cli::ApiClient api_;
};

// A command line that runs the CLI against the latest server.
std::vector<std::string> cli_command(std::vector<std::string> arguments);

// Runs a program to its successful end, and returns when its first output arrived.
Task<Deadline> time_first_output(Loop& loop, std::vector<std::string> argv, int input = -1);

}  // namespace paddock::bench
