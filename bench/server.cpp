#include "server.h"

#include <csignal>

#include "http/sse.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr Duration kPatience = 5min;

std::string paddock_program() { return sys::own_program().parent_path() / "paddock"; }

sys::Process start_server(const fs::path& home, const std::string& settings) {
  sys::make_private_directory(home);
  sys::write_file(home / "config.toml", "admission.memory_overcommit = 1000\n" + settings);
  ::setenv("PADDOCK_HOME", home.c_str(), 1);  // For the CLI too.
  return sys::spawn({paddock_program(), "serve", "--listen", "127.0.0.1:0"}, {-1, -1, -1});
}

Duration guest_time_in(std::string_view timing) {
  const double ms = sys::parse_number<double>(timing.substr(timing.find('=') + 1)).value_or(0);
  return std::chrono::duration_cast<Duration>(ms * 1.0ms);
}

}  // namespace

Server::Server(Loop& loop, fs::path home, const std::string& settings)
    : home_(std::move(home)),
      process_(start_server(home_, settings)),
      api_(loop, cli::require_server({.home = home_})) {}

Task<> Server::wait_for_full_pool() {
  for (const Deadline deadline = after(kPatience); Clock::now() < deadline;) {
    const json::value status = co_await api_.get("/v1/status");
    if (status.at("pool_ready") == status.at("pool_size")) co_return;
    co_await sys::sleep_until(after(50ms));
  }
  throw Error(ErrorKind::timed_out, "the pool never filled");
}

std::string Server::only_vmm() const {
  const fs::path machine = *fs::directory_iterator(home_ / "machines");
  return std::string(sys::split(sys::read_file(machine / "vmm.pid"), ' ').at(0));
}

Task<Created> Server::create(json::value network_policy) {
  const http::ClientRequest request = api_.request(
      "POST", "/v1/sandboxes", json::object{{"template", "base"}, {"network_policy", network_policy}});
  auto connection = api_.take_connection();
  const http::Response response = co_await connection->send(request, after(kPatience));
  const json::value answer =
      cli::parse_answer(response.status, co_await connection->read_all(after(kPatience)));
  api_.give_back(std::move(connection));
  co_return Created{
      .id = cli::text_at(answer, "sandbox_id"),
      .timing = {Clock::now(), guest_time_in(response.headers.find("server-timing").value_or(""))}};
}

Task<Timing> Server::run(std::string sandbox_id, std::vector<std::string> argv) {
  http::ClientRequest request = api_.request("POST", cli::sandbox_path(sandbox_id) + "/commands",
                                             json::object{{"command", sys::to_json(argv)}});
  request.headers.add("accept", std::string(http::kEventStreamType));
  auto connection = api_.take_connection();
  co_await connection->send(request, after(kPatience));
  Timing timing;
  std::string outcome = "no exit";
  for (http::SseParser parser;;) {
    const std::string bytes = co_await connection->read_some(after(kPatience));
    if (bytes.empty()) break;
    for (const auto& event : parser.feed(bytes)) {
      if (event.name == "stdout" && timing.done_at == Deadline()) timing.done_at = Clock::now();
      if (event.comment.starts_with("guest;")) timing.guest_time = guest_time_in(event.comment);
      if (event.name == "process_exited" || event.name == "error") outcome = event.data;
    }
  }
  api_.give_back(std::move(connection));
  if (outcome.find(R"("exit_code":0,)") == std::string::npos || timing.done_at == Deadline()) {
    throw Error(ErrorKind::internal, "{} failed or printed nothing: {}", argv.at(0), outcome);
  }
  co_return timing;
}

Task<Timing> Server::echo(std::string sandbox_id) { return run(std::move(sandbox_id), {"echo", "hi"}); }

Task<bool> Server::came_from_pool(std::string sandbox_id) {
  const json::value sandbox = co_await api_.get(cli::sandbox_path(sandbox_id));
  co_return sandbox.at("from_pool").as_bool();
}

Task<> Server::remove(std::string sandbox_id) {
  const json::value answer = co_await api_.send(api_.request("DELETE", cli::sandbox_path(sandbox_id)));
  for (json::value operation = answer;
       !answer.as_object().contains("operation") && cli::text_at(operation, "completed_at").empty();) {
    co_await sys::sleep_until(after(10ms));
    operation = co_await api_.get("/v1/operations/" + cli::text_at(answer, "operation_id"));
  }
}

Task<> Server::stop() {
  const json::value page = co_await api_.get("/v1/sandboxes?limit=1000");
  for (const json::value& sandbox : page.at("data").as_array()) co_await remove(cli::text_at(sandbox, "id"));
  process_.signal(SIGTERM);
  co_await process_.wait(after(kPatience));
  fs::remove_all(home_);
}

std::vector<std::string> cli_command(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), paddock_program());
  return arguments;
}

Task<Deadline> time_first_output(Loop& loop, std::vector<std::string> argv, int input) {
  sys::Pipe pipe = sys::make_pipe();
  const std::vector<int> fds{input, pipe.writer.get(), STDERR_FILENO};
  sys::Process process = sys::spawn(argv, fds);
  pipe.writer = {};
  sys::Stream output(loop, std::move(pipe.reader));
  std::string bytes;
  const std::size_t first = co_await output.read(bytes, after(kPatience));
  const Deadline first_at = Clock::now();
  for (std::size_t count = first; count > 0; bytes.clear())
    count = co_await output.read(bytes, after(kPatience));
  const auto status = co_await process.wait(after(kPatience));
  if (first == 0 || !status || !status->success())
    throw Error(ErrorKind::internal, "{} failed or printed nothing", argv.at(0));
  co_return first_at;
}

}  // namespace paddock::bench
