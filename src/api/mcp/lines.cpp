#include "api/mcp/lines.h"

#include "sys/text.h"

namespace paddock::api::mcp {

namespace {

constexpr std::size_t kMostCalls = 64;
constexpr std::size_t kEndBytes = 1024;

// Of a message whose middle has been dropped. Without its id a client would wait for ever. The Python SDK
// puts that before `params`, and the TypeScript one last.
json::value id_at_either_end(std::string_view line) {
  const std::string_view head = line.substr(0, std::min(line.find(R"("params")"), kEndBytes));
  const json::value first = Message::parse(fmt::format(R"({}"params":null}})", head)).id;
  const std::string_view tail = line.substr(line.size() - kEndBytes);
  const std::size_t last = tail.rfind(R"("id")");
  return first.is_null() && last != std::string_view::npos
             ? Message::parse(fmt::format("{{{}", tail.substr(last))).id
             : first;
}

class LineServer {
 public:
  LineServer(Loop& loop, LineStreams streams, WorkspaceSource open_workspace)
      : streams_(std::move(streams)), open_workspace_(std::move(open_workspace)), tasks_(loop) {}

  Task<> run() { return sys::finally(read_all(), tasks_.stop()); }

 private:
  Task<> read_all() {
    for (bool more = true; more;) {
      const std::string bytes = co_await streams_.read();
      more = !bytes.empty();
      const std::vector<std::string_view> parts = sys::split(bytes, '\n');
      for (std::size_t i = 0; i < parts.size(); ++i) {
        line_ += parts[i];
        if (line_.size() > kMaxMessage) {
          is_too_long_ = true;
          line_.erase(kEndBytes, line_.size() - 2 * kEndBytes);
        }
        if (i + 1 < parts.size() || !more) co_await end_line();
      }
    }
  }

  Task<> end_line() {
    const std::string line = std::exchange(line_, {});
    json::value answer;
    if (std::exchange(is_too_long_, false)) {
      answer = rpc_error(id_at_either_end(line), RpcCode::invalid_request,
                         fmt::format("a message may have at most {} bytes", kMaxMessage));
    } else if (!sys::trim(line).empty()) {
      answer = take(Message::parse(line));
    }
    co_await send(std::move(answer));
  }

  // Returns the answer, if there is one yet.
  json::value take(Message message) {
    if (message.fault) return *message.fault;
    if (message.id.is_null()) {
      calls_.cancel("", message.cancelled_id());
      return nullptr;
    }
    if (auto answer = answer_at_once(message)) return std::move(*answer);
    if (tasks_.size() >= kMostCalls)
      return rpc_error(message.id, RpcCode::refused, fmt::format("{} calls are in progress", kMostCalls));
    tasks_.spawn(calls_.run("", std::move(message), open_workspace_,
                            [this](json::value outgoing) { return send(std::move(outgoing)); }));
    return nullptr;
  }

  Task<> send(json::value message) const {
    if (!message.is_null()) co_await streams_.write(json::serialize(message) + "\n");
  }

  LineStreams streams_;
  WorkspaceSource open_workspace_;
  std::string line_;
  bool is_too_long_ = false;
  Calls calls_;
  sys::TaskGroup tasks_;
};

}  // namespace

Task<> serve_lines(Loop& loop, LineStreams streams, WorkspaceSource open_workspace) {
  LineServer server(loop, std::move(streams), std::move(open_workspace));
  co_await server.run();
}

}  // namespace paddock::api::mcp
