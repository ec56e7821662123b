#include <csignal>
#include <cstring>

#include "api/e2b/envd/envd.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::size_t kMaxCommandBytes = 1 * kMiB;
constexpr std::size_t kMaxInputMessage = 16 * kMiB;
constexpr std::size_t kInputPiece = 256 * kKiB;
constexpr Duration kInputPatience = 10min;  // For a process that does not read.
constexpr std::size_t kProcessPage = 1000;

struct PtyBody {
  model::TerminalSize size;
};
BOOST_DESCRIBE_STRUCT(PtyBody, (), (size))

struct ProcessConfig {
  std::string cmd;
  std::vector<std::string> args;
  model::Environment envs;
  std::optional<std::string> cwd;
};
BOOST_DESCRIBE_STRUCT(ProcessConfig, (), (cmd, args, envs, cwd))

struct StartBody {
  ProcessConfig process;
  std::optional<PtyBody> pty;
  std::optional<std::string> tag;
  bool stdin = true;
};
BOOST_DESCRIBE_STRUCT(StartBody, (), (process, pty, tag, stdin))

struct Selector {
  std::optional<std::uint32_t> pid;
  std::optional<std::string> tag;

  std::string process_id() const {
    if (!pid && !tag) throw Error(ErrorKind::invalid, "`process` needs a `pid` or a `tag`");
    return pid ? fmt::format("{}{}", model::kByPid, *pid)
               : fmt::format("{}{}", model::kByTag, tag->substr(0, kKiB));
  }
};
BOOST_DESCRIBE_STRUCT(Selector, (), (pid, tag))

struct InputBody {
  std::string stdin;
  std::string pty;
};
BOOST_DESCRIBE_STRUCT(InputBody, (), (stdin, pty))

// Each call reads only its own.
struct ProcessCallBody {
  Selector process;
  InputBody input;
  json::value signal;
  std::optional<PtyBody> pty;
};
BOOST_DESCRIBE_STRUCT(ProcessCallBody, (), (process, input, signal, pty))

struct InputFrame {
  std::optional<ProcessCallBody> start;
  std::optional<ProcessCallBody> data;
};
BOOST_DESCRIBE_STRUCT(InputFrame, (), (start, data))

Task<ProcessCallBody> read_process_call(const Call& call) {
  co_return sys::from_json<ProcessCallBody>(co_await read_message(call.request));
}

// Linux's own limits are the only ones on an argument or a variable, as in E2B.
model::Command command_of(const Call& call, StartBody body) {
  model::Command command{.argv = std::move(body.process.args),
                         .user = user_of(call),
                         .env = std::move(body.process.envs),
                         .timeout_target = model::SignalTarget::process,
                         .tag = std::move(body.tag),
                         .open_stdin = body.stdin,
                         .wait_for_pipes = true};
  if (body.process.cmd.empty()) throw Error(ErrorKind::invalid, "`cmd` must name a program");
  command.argv.insert(command.argv.begin(), std::move(body.process.cmd));
  if (!body.process.cwd.value_or("").empty()) command.cwd = guest_path(*body.process.cwd);
  if (const auto timeout = timeout_of(call.request)) command.timeout_ms = timeout->count();
  if (body.pty) command.terminal = body.pty->size;
  std::size_t bytes = command.tag.value_or("").size();
  const auto count = [&bytes](const std::string& text) {
    if (text.find('\0') != std::string::npos) throw Error(ErrorKind::invalid, "a command may contain no NUL");
    bytes += text.size() + 1;
  };
  std::ranges::for_each(command.argv, count);
  for (const auto& [name, value] : command.env) {
    if (name.empty() || name.find('=') != std::string::npos)
      throw Error(ErrorKind::invalid, "{} is no variable's name", sys::quote(name));
    count(name);
    count(value);
  }
  if (bytes > kMaxCommandBytes)
    throw Error(ErrorKind::invalid, "a command and its variables may hold at most 1 MiB");
  return command;
}

std::string event_frame(const char* kind, json::object event) {
  return message_frame(json::serialize(json::object{{"event", json::object{{kind, std::move(event)}}}}));
}

std::string output_frame(const model::OutputChunk& chunk, bool has_terminal) {
  const char* stream = chunk.stream == model::OutputStream::out ? "stdout" : "stderr";
  std::string text = fmt::format(R"({{"event":{{"data":{{"{}":")", has_terminal ? "pty" : stream);
  sys::append_base64(text, chunk.data);
  return message_frame(text.append(R"("}}})"));
}

// In the words of Go, which programs have come to match.
std::string exit_frame(const model::ProcessExit& exit) {
  const char* signal = exit.signal ? ::sigdescr_np(*exit.signal) : nullptr;
  const std::string status = exit.signal ? "signal: " + sys::to_lower(signal != nullptr ? signal : "unknown")
                                         : fmt::format("exit status {}", exit.exit_code);
  json::object end{
      {"exitCode", exit.signal ? -1 : exit.exit_code}, {"exited", !exit.signal}, {"status", status}};
  if (exit.exit_code != 0)
    end["error"] = exit.cause ? fmt::format("{} ({})", status, sys::name_of(*exit.cause)) : status;
  return event_frame("end", std::move(end));
}

Task<> relay_events(model::ProcessStream& process, StreamClock clock, bool has_terminal,
                    const http::BodyWriter& write) {
  for (bool has_ended = false; !has_ended;) {
    const std::optional<model::ProcessEvent> event = co_await process.next(clock.next_wake());
    std::string frames;
    if (!event) {
      frames = event_frame("keepalive", {});
    } else if (const auto* chunk = std::get_if<model::OutputChunk>(&*event)) {
      frames = output_frame(*chunk, has_terminal);
    } else if (const auto* exit = std::get_if<model::ProcessExit>(&*event)) {
      if (exit->status == model::ExitStatus::timed_out) throw deadline_exceeded();
      frames = exit_frame(*exit) + end_frame();
      has_ended = true;
    }
    co_await write(frames);
  }
}

Task<http::Response> stream_process(const Call& call, model::AttachRequest request) {
  // A command's own timeout ends its stream.
  const StreamClock clock(call.request, !request.start);
  const std::shared_ptr<control::Visit> visit = co_await visit_guest(call, control::Use::command);
  const std::shared_ptr<model::ProcessStream> process = co_await visit->guest().attach(std::move(request));
  const std::optional<model::ProcessEvent> first = co_await process->next(after(kInputPatience));
  if (!first) throw Error(ErrorKind::timed_out, "the command has not started in time");
  const auto started = std::get<model::ProcessStarted>(*first);
  http::Response response = stream_response(event_frame("start", {{"pid", std::max(started.pid, 0)}}));
  response.stream = [visit, process, clock, started](const http::BodyWriter& write) {
    return finish_stream(relay_events(*process, clock, started.has_terminal, write), write);
  };
  co_return response;
}

Task<http::Response> start_process(const Call& call) {
  auto body = sys::from_json<StartBody>(co_await read_message(call.request));
  model::AttachRequest request{.process_id = sys::make_id("proc_"),
                               .start = command_of(call, std::move(body))};
  call.note("process_id", request.process_id);
  co_return co_await stream_process(call, std::move(request));
}

Task<http::Response> connect_to_process(const Call& call) {
  const ProcessCallBody body = co_await read_process_call(call);
  model::AttachRequest request{.process_id = body.process.process_id(), .from_now = true};
  co_return co_await stream_process(call, std::move(request));
}

Task<http::Response> list_running(const Call& call) {
  const std::shared_ptr<model::Guest> guest = co_await reach_guest(call);
  json::array items;
  model::ProcessQuery query{.limit = kProcessPage};
  // A page ends early if it is large. A guest that says so for ever gets no more than this.
  for (int pages = 0; pages < 16; ++pages) {
    const model::ProcessPage page = co_await guest->list(query);
    for (const model::ProcessInfo& info : page.processes) {
      if (info.argv.empty()) continue;
      const ProcessConfig config{info.argv[0], {info.argv.begin() + 1, info.argv.end()}, info.env, info.cwd};
      items.push_back({{"pid", std::max(info.pid, 0)},
                       {"tag", sys::to_json(info.tag)},
                       {"config", sys::to_json(config)}});
    }
    if (!page.more || page.processes.empty()) break;
    query.after_id = page.processes.back().id;
  }
  co_return json_response(200, json::object{{"processes", std::move(items)}});
}

using Tickets = std::vector<control::Throttle::Ticket>;

Task<std::string> read_and_hold(const Call& call, const model::ByteSource& body, Tickets& held) {
  constexpr std::size_t kCopies = 3;
  std::string piece = co_await body();
  held.push_back(call.services.tenants.throttle_of(call.tenant).hold_bytes(kCopies * piece.size() + kKiB));
  co_return piece;
}

// Input may wait long for its process, so from now on the body counts against its tenant, until the tickets
// go.
std::shared_ptr<Tickets> hold_input(const Call& call) {
  auto held = std::make_shared<Tickets>();
  call.request.read_some = [&call, &tickets = *held, body = std::move(call.request.read_some)] {
    return read_and_hold(call, body, tickets);
  };
  return held;
}

Task<> feed_process(const Call& call, std::string process_id, const InputBody& input, bool close) {
  const std::optional<std::string> bytes = sys::decode_base64(input.pty.empty() ? input.stdin : input.pty);
  if (!bytes) throw Error(ErrorKind::invalid, "`input` must be base64");
  const auto turn =
      co_await call.services.guests.take_input_turn(call.sandbox_id(), process_id, after(kInputPatience));
  const std::shared_ptr<control::Visit> visit = co_await visit_guest(call, control::Use::access);
  const model::InputRequest request{.process_id = process_id, .close = close};
  for (std::size_t at = 0; at == 0 || at < bytes->size(); at += kInputPiece)
    co_await visit->guest().write_input(request, bytes->substr(at, kInputPiece), after(kInputPatience));
}

Task<http::Response> send_input(const Call& call) {
  const std::shared_ptr<Tickets> held = hold_input(call);
  const auto body = sys::from_json<ProcessCallBody>(co_await read_message(call.request, kMaxInputMessage));
  co_await feed_process(call, body.process.process_id(), body.input, false);
  co_return empty_message();
}

Task<http::Response> close_stdin(const Call& call) {
  const ProcessCallBody body = co_await read_process_call(call);
  const InputBody nothing;
  co_await feed_process(call, body.process.process_id(), nothing, true);
  co_return empty_message();
}

Task<http::Response> stream_input(const Call& call) {
  const std::shared_ptr<Tickets> held = hold_input(call);
  FrameReader frames(call.request.read_some, kMaxInputMessage);
  for (std::string process_id;; held->clear()) {
    const std::optional<json::value> message = co_await frames.next();
    if (!message) co_return stream_response(message_frame("{}") + end_frame());
    const auto frame = sys::from_json<InputFrame>(*message);
    if (frame.start) process_id = frame.start->process.process_id();
    if (process_id.empty()) throw Error(ErrorKind::invalid, "the first message must be `start`");
    const InputBody nothing;  // It shows at once whether the process is there.
    const InputBody& input = frame.data ? frame.data->input : nothing;
    if (frame.start || frame.data) co_await feed_process(call, process_id, input, false);
  }
}

Task<http::Response> send_signal(const Call& call) {
  const ProcessCallBody body = co_await read_process_call(call);
  model::SignalRequest request{body.process.process_id(), 0, model::SignalTarget::process};
  if (body.signal == json::value("SIGNAL_SIGKILL") || body.signal == json::value(SIGKILL))
    request.signal = SIGKILL;
  if (body.signal == json::value("SIGNAL_SIGTERM") || body.signal == json::value(SIGTERM))
    request.signal = SIGTERM;
  if (request.signal == 0)
    throw Error(ErrorKind::invalid, "`signal` must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
  const std::shared_ptr<model::Guest> guest = co_await reach_guest(call);
  co_await guest->signal(std::move(request));
  co_return empty_message();
}

Task<http::Response> update_process(const Call& call) {
  const ProcessCallBody body = co_await read_process_call(call);
  if (!body.pty) co_return empty_message();
  model::ResizeRequest request{body.process.process_id(), body.pty->size};
  const std::shared_ptr<model::Guest> guest = co_await reach_guest(call);
  co_await guest->resize(std::move(request));
  co_return empty_message();
}

}  // namespace

std::span<const Route> process_calls() {
  static constexpr auto kRoutes = std::to_array<Route>({
      envd_route("/process.Process/Start", start_process),
      envd_route("/process.Process/Connect", connect_to_process),
      envd_route("/process.Process/List", list_running),
      envd_route("/process.Process/SendInput", send_input),
      envd_route("/process.Process/StreamInput", stream_input),
      envd_route("/process.Process/CloseStdin", close_stdin),
      envd_route("/process.Process/SendSignal", send_signal),
      envd_route("/process.Process/Update", update_process),
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
