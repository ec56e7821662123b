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
    const json::array others = co_await api_.get_all("/admin/api/v1/warm-pools");
    const auto is_full = [](const json::value& pool) {
      return pool.at("ready_slots") == pool.at("min_ready_slots");
    };
    if (status.at("pool_ready") == status.at("pool_size") && std::ranges::all_of(others, is_full)) co_return;
    co_await sys::sleep_until(after(50ms));
  }
  throw Error(ErrorKind::timed_out, "the pool never filled");
}

std::string Server::only_vmm() const {
  const fs::path machine = *fs::directory_iterator(home_ / "machines");
  return std::string(sys::split(sys::read_file(machine / "vmm.pid"), ' ').at(0));
}

Task<> Server::add_template(std::string name) {
  const fs::path folder = home_ / name;
  fs::create_directory(folder);
  sys::write_file(folder / "paddock-recipe.json", R"({"origin": {"from_template": {"base": "base"}},
      "steps": [{"run": {"command": "head -c 100M /dev/urandom >data"}}, {"env": {"vars": {"A": "b"}}}]})");
  sys::run_program(cli_command({"template", "build", folder, "--name", name}));
  const json::object pool{{"template_name", name}, {"target_ready_slots", 2}};
  co_await api_.send(api_.request("PUT", "/admin/api/v1/warm-pools", pool));
}

Task<Created> Server::create(json::value network_policy, std::string template_name) {
  const http::ClientRequest request = api_.request(
      "POST", "/v1/sandboxes", json::object{{"template", template_name}, {"network_policy", network_policy}});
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

Task<json::value> Server::finish(http::ClientRequest request) {
  const json::value accepted = co_await api_.send(std::move(request));
  co_return cli::result_of(co_await api_.wait_for_operation(accepted));
}

Task<> Server::remove(std::string sandbox_id) {
  co_await finish(api_.request("DELETE", cli::sandbox_path(sandbox_id)));
}

Task<json::value> Server::act(std::string sandbox_id, std::string verb, json::value body) {
  co_return co_await finish(api_.request("POST", cli::sandbox_path(sandbox_id) + ":" + verb, body));
}

Task<std::string> Server::create_with(json::object fields) {
  fields["template"] = "base";
  co_return cli::text_at(co_await finish(api_.request("POST", "/v1/sandboxes", fields)), "sandbox_id");
}

Task<std::vector<std::string>> Server::fork(std::string sandbox_id, int count) {
  json::value body = json::object{{"count", count}};
  const json::value result = co_await act(std::move(sandbox_id), "fork", std::move(body));
  std::vector<std::string> children;
  for (const json::value& child : result.at("results").as_array()) {
    if (!child.at("error").is_null())
      throw Error(ErrorKind::internal, "a fork failed: {}", json::serialize(child));
    children.push_back(cli::text_at(child, "sandbox_id"));
  }
  co_return children;
}

Task<> Server::list_processes(std::string sandbox_id) {
  co_await api_.get(cli::sandbox_path(sandbox_id) + "/processes");
}

Task<std::size_t> Server::count_in_state(std::string state) {
  const json::array all = co_await api_.get_all("/v1/sandboxes");
  co_return std::ranges::count(all, state,
                               [](const json::value& sandbox) { return cli::text_at(sandbox, "state"); });
}

Task<std::uint64_t> Server::stored_bytes() {
  const json::value usage = co_await api_.get("/v1/storage");
  for (const json::value& part : usage.at("parts").as_array()) {
    if (part.at("kind") == "snapshots") co_return sys::from_json<std::uint64_t>(part.at("bytes"));
  }
  co_return 0;
}

Task<std::uint64_t> Server::newest_snapshots_added_bytes() {
  const json::value page = co_await api_.get("/v1/snapshots?limit=1");
  co_return sys::from_json<std::uint64_t>(page.at("data").at(0).at("added_bytes"));
}

Task<> Server::prune() {
  const json::object everything;
  co_await api_.send(api_.request("POST", "/v1/storage:prune", everything));
}

std::uint64_t Server::memory(const char* name) const {
  return sys::find_counter(sys::read_file(fmt::format("/proc/{}/status", pid())), name).value() * kKiB;
}

Task<> Server::clear() {
  const json::array sandboxes = co_await api_.get_all("/v1/sandboxes");
  for (const json::value& sandbox : sandboxes) co_await remove(cli::text_at(sandbox, "id"));
  const json::array snapshots = co_await api_.get_all("/v1/snapshots");
  for (const json::value& snapshot : snapshots)
    co_await api_.send(api_.request("DELETE", cli::snapshot_path(cli::text_at(snapshot, "id"))));
  co_await prune();
}

Task<> Server::stop() {
  co_await clear();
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
