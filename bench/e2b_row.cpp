// What E2B's API adds to the same work on the native one, and what its SDKs' users wait for.
#include "api/e2b/envd/connect.h"
#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kTranslatedRounds = 200;
constexpr int kTranslatedCreates = 40;
constexpr Duration kExchangePatience = 5min;

class BothApis {
 public:
  explicit BothApis(Bench& bench)
      : api_(bench.host.loop, cli::require_server({.home = bench.server.home()})) {}

  // Until the last byte of its answer, which must be a success and contain `expected`.
  Task<std::string> time(http::ClientRequest request, std::string expected, Samples& samples) {
    co_await sys::sleep_until(after(10ms));
    auto connection = api_.take_connection();
    const Deadline start = Clock::now();
    const http::Response response = co_await connection->send(request, after(kExchangePatience));
    std::string body = co_await connection->read_all(after(kExchangePatience));
    samples.add(Clock::now() - start);
    api_.give_back(std::move(connection));
    if (response.status >= 300 || body.find(expected) == std::string::npos)
      throw Error(ErrorKind::internal, "{} answered {}", request.target, sys::quote(body));
    co_return body;
  }

  // With what an E2B create gets unasked, so that the work is the same.
  http::ClientRequest native_create() const {
    return api_.request("POST", "/v1/sandboxes", sys::parse_json(R"({"template": "base", "network_policy":
        {"egress": {"default_action": "allow"}}})"));
  }
  http::ClientRequest e2b_create() const {
    return api_.request("POST", "/v2/sandboxes", json::object{{"templateID", "base"}, {"timeout", 3600}});
  }

  http::ClientRequest native(std::string method, const std::string& below,
                             const json::value& body = {}) const {
    return api_.request(std::move(method), "/v1/sandboxes/" + cli::text_at(sandbox, "sandboxID") + below,
                        body);
  }
  http::ClientRequest envd(std::string method, std::string target, std::string type, std::string body) const {
    http::ClientRequest request{
        .method = std::move(method), .target = std::move(target), .body = std::move(body)};
    request.headers.add("content-type", std::move(type));
    request.headers.add("e2b-sandbox-id", cli::text_at(sandbox, "sandboxID"));
    request.headers.add("e2b-sandbox-port", "49983");
    request.headers.add("x-access-token", cli::text_at(sandbox, "envdAccessToken"));
    return request;
  }

  json::value sandbox;

 private:
  cli::ApiClient api_;
};

void report_added(Bench& bench, const std::string& name, const Samples& e2b, const Samples& native) {
  bench.report.add({.name = name + ", by E2B's API; beside the native one",
                    .unit = "ms",
                    .measured = e2b.median(),
                    .p99 = e2b.percentile(99),
                    .baseline = native.median(),
                    .baseline_p99 = native.percentile(99),
                    .ratio = e2b.median() / native.median(),
                    .target = "at most 1 ms more",
                    .met = e2b.median() - native.median() <= 1});
}

Task<> compare_creates(Bench& bench, BothApis& apis) {
  std::array<Samples, 2> times;
  for (int round = 0; round < 2 * kTranslatedCreates; ++round) {
    const bool is_native = round % 2 == 1;
    co_await bench.server.wait_for_full_pool();
    http::ClientRequest request = is_native ? apis.native_create() : apis.e2b_create();
    const std::string answer = co_await apis.time(std::move(request), "sbx", times.at(round % 2));
    const std::string id = cli::text_at(sys::parse_json(answer), is_native ? "sandbox_id" : "sandboxID");
    co_await bench.server.remove(id);
  }
  report_added(bench, "Create", times[0], times[1]);
}

Task<> compare(Bench& bench, BothApis& apis, std::string name, std::array<http::ClientRequest, 2> requests,
               std::string expected) {
  std::array<Samples, 2> times;
  for (int round = 0; round < 2 * kTranslatedRounds; ++round) {
    http::ClientRequest& request = requests.at(round % 2);
    request.headers.set("idempotency-key", fmt::format("{} {}", name, round));
    co_await apis.time(request, expected, times.at(round % 2));
  }
  report_added(bench, name, times[0], times[1]);
}

Task<> compare_command(Bench& bench, BothApis& apis, std::string name, std::vector<std::string> argv) {
  const json::object process{{"cmd", argv.at(0)},
                             {"args", sys::to_json(std::vector(argv.begin() + 1, argv.end()))}};
  const std::string start = json::serialize(json::object{{"process", process}, {"stdin", false}});
  std::array requests{
      apis.envd("POST", "/process.Process/Start", "application/connect+json", api::e2b::message_frame(start)),
      apis.native("POST", "/commands", json::object{{"command", sys::to_json(argv)}})};
  requests[1].headers.add("accept", "text/event-stream");
  co_await compare(bench, apis, std::move(name), std::move(requests), "aGkK");
}

Task<> compare_files(Bench& bench, BothApis& apis) {
  const std::string content(kKiB, 'x');
  const std::string form =
      fmt::format("--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{}\r\n--b--\r\n", content);
  std::array writes{apis.envd("POST", "/files?path=a", "multipart/form-data; boundary=b", form),
                    apis.native("PUT", "/files/content?path=a")};
  writes[1].body = content;
  co_await compare(bench, apis, "Write 1 KiB", std::move(writes), "");
  std::array reads{apis.envd("GET", "/files?path=a", "text/plain", ""),
                   apis.native("GET", "/files/content?path=a")};
  co_await compare(bench, apis, "Read 1 KiB", std::move(reads), content);
}

// The script prints a line for each measurement: its name, a tab, and its milliseconds.
void time_sdk(Bench& bench, const std::string& sdk, const fs::path& interpreter, const fs::path& script) {
  const fs::path results = bench.server.home() / "results";
  const sys::Fd output = sys::open_file(results, O_WRONLY | O_CREAT | O_TRUNC);
  sys::Process process = sys::spawn(
      {"sh", "-c", R"sh(eval "$("$0" env)" && exec "$@")sh", cli_command({}).at(0), interpreter, script},
      {-1, output.get(), STDERR_FILENO});
  if (!process.wait_blocking(1h).value().success())
    throw Error(ErrorKind::internal, "{} failed", script.native());
  std::map<std::string, Samples> samples;
  const std::string text = sys::read_file(results);
  for (const std::string_view line : sys::split(sys::trim(text), '\n')) {
    const std::vector<std::string_view> parts = sys::split(line, '\t');
    samples[std::string(parts.at(0))].add(
        std::chrono::duration_cast<Duration>(sys::parse_number<double>(parts.at(1)).value() * 1.0ms));
  }
  for (const auto& [name, times] : samples)
    bench.report.below(fmt::format("{}: {}", sdk, name), times, std::nullopt);
}

}  // namespace

Task<> measure_e2b(Bench& bench) {
  BothApis apis(bench);
  co_await compare_creates(bench, apis);
  Samples unused;
  apis.sandbox = sys::parse_json(co_await apis.time(apis.e2b_create(), "sbx", unused));
  co_await bench.server.wait_for_full_pool();
  const std::vector<std::string> plain{"echo", "hi"};
  const std::vector<std::string> in_login_shell{"/bin/bash", "-l", "-c", "echo hi"};
  co_await compare_command(bench, apis, "Echo", plain);
  co_await compare_command(bench, apis, "Echo in a login shell", in_login_shell);
  co_await compare_files(bench, apis);

  const fs::path build = sys::own_program().parent_path();
  time_sdk(bench, "Python", build / "python-tools/bin/python", build / "../bench/sdk.py");
  // To where it finds its packages.
  fs::copy_file(build / "../bench/sdk.mjs", build / "e2b-js/bench.mjs", fs::copy_options::overwrite_existing);
  time_sdk(bench, "JavaScript", build / "e2b-js/node", build / "e2b-js/bench.mjs");
}

}  // namespace paddock::bench
