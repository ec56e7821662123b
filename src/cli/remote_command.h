#pragma once

#include "cli/client.h"
#include "cli/options.h"
#include "http/sse.h"

namespace paddock::cli {

// A command in a sandbox, wired to this process's standard streams and signals.
class RemoteCommand {
 public:
  RemoteCommand(Context& context, ApiClient& api, const std::string& sandbox_id,
                const CommandOptions& options);

  // Returns the exit code that the CLI should end with.
  Task<int> run();

 private:
  Task<> follow();
  Task<> follow_once();
  Task<> handle(const std::vector<http::SseParser::Event>& events);
  Task<> forward_stdin();
  Task<> send_input(std::string data, std::uint64_t offset);
  Task<> forward_signals();
  Task<> pass_on(int signal);
  Task<> act(std::string action, json::value body = {});

  Context& context_;
  ApiClient& api_;
  std::string sandbox_path_;
  bool has_stdin_;
  http::ClientRequest start_;  // Sending it again resumes, as it has the same idempotency key.
  std::string process_path_;
  std::string last_event_id_;
  bool started_ = false;
  bool asleep_ = false;
  Time began_ = sys::now();
  sys::Event started_event_;
  Deadline last_heard_ = Clock::now();
  std::optional<int> exit_code_;
};

}  // namespace paddock::cli
