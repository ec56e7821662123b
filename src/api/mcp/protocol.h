#pragma once

#include <map>
#include <optional>
#include <string>

#include "api/mcp/tools.h"

// MCP's messages, for any transport. Up to 2025-11-25 a client begins with `initialize`. From 2026-07-28 each
// request names its own revision. Neither needs any state here.
namespace paddock::api::mcp {

constexpr std::size_t kMaxMessage = 4 * kMiB;

enum class RpcCode : std::int16_t {
  parse_error = -32700,
  invalid_request = -32600,
  method_not_found = -32601,
  invalid_params = -32602,
  refused = -32000,
  header_mismatch = -32020,
  unsupported_version = -32022,
};

json::object rpc_error(const json::value& id, RpcCode code, std::string_view message);
bool is_handshake_version(std::string_view version);

struct Message {
  // Never throws: what is wrong with the text is in `fault`.
  static Message parse(std::string_view text);

  // The revision that it names, as those without a handshake do.
  const json::value& stated_version() const;
  // The id of the request that it cancels, or null.
  const json::value& cancelled_id() const;

  json::value id;  // Null in a notification.
  std::string method;
  json::value params;
  std::optional<json::object> fault;
};

// The answer to a request, unless it is a sound call of a tool, which goes to `Calls`.
std::optional<json::object> answer_at_once(const Message& request);

// The tool calls in progress. `client` keeps apart the ids of different clients.
class Calls {
 public:
  // Gets messages for the client, and a null one now and then if there is no other sign of life.
  using Sender = std::function<Task<>(json::value)>;

  // Sends progress and then the answer, unless the call is cancelled first. It is known as soon as this
  // returns, before the task starts.
  Task<> run(const std::string& client, Message request, WorkspaceSource open_workspace, Sender send);
  void cancel(const std::string& client, const json::value& id);

 private:
  struct Running;
  static Task<> conduct(std::shared_ptr<Running> running, Message request, WorkspaceSource open_workspace,
                        Sender send);
  static Task<> work(Running& running, const Message& request, const WorkspaceSource& open_workspace);
  static Task<> report(Running& running, const Message& request, const Sender& send);

  std::multimap<std::string, Running*> running_;
};

}  // namespace paddock::api::mcp
