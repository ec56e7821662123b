#pragma once

#include "cli/client.h"
#include "cli/local_terminal.h"
#include "cli/options.h"
#include "http/websocket.h"

namespace paddock::cli {

// A command on a terminal in a sandbox, wired to this process's own.
class RemoteTerminal {
 public:
  RemoteTerminal(Context& context, ApiClient& api, const std::string& sandbox_id,
                 const CommandOptions& options);

  // Returns the exit code that the CLI should end with.
  Task<int> run();

 private:
  Task<> follow();
  Task<> follow_once();
  Task<> receive_frames(http::WebSocket& socket);
  Task<> send_keys(http::WebSocket& socket);
  Task<> send_sizes(http::WebSocket& socket);
  Task<> wait_until_attached();
  void detach();
  Task<> read_keys();
  bool take_key(char key);
  Task<> hang_up();

  Context& context_;
  ApiClient& api_;
  std::string sandbox_path_;
  http::ClientRequest start_;  // Sending it again gives a new token for the same session.
  TerminalChanges terminal_changes_;
  std::optional<RawMode> raw_;  // Only while attached, so that Ctrl-C ends any other wait.
  sys::Event changed_;
  std::string session_id_;
  std::uint64_t last_seq_ = 0;
  std::string unsent_keys_;
  bool is_at_line_start_ = true;
  bool holds_tilde_ = false;
  Time began_ = sys::now();
  Deadline last_heard_ = Clock::now();
  std::optional<json::value> exit_;
};

}  // namespace paddock::cli
