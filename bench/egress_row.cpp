#include <ctime>
#include <thread>

#include "proxies.h"
#include "rows.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kEgressRounds = 5;
constexpr int kDifferentPaths = 2000;

// libc would answer for "localhost" without asking.
constexpr const char* kPrintStandIn = R"(
import socket
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.sendto(b"\0\0\1\0\0\1\0\0\0\0\0\0\x09localhost\0\0\1\0\1", ("192.0.0.1", 53))
print(socket.inet_ntoa(dns.recv(512)[-4:]))
)";

struct Load {
  std::string name;
  std::string unit;
  double units_in_request;
  int requests;
  bool large;
  std::vector<std::string> options;
  bool has_target = true;
};

// A way to the origin, and the processes whose time it takes.
struct Path {
  std::vector<std::string> enter;
  std::string address;
  int port;
  std::vector<pid_t> workers;
};

double cpu_seconds(const std::vector<pid_t>& pids) {
  double seconds = 0;
  for (const pid_t pid : pids) {
    clockid_t clock = 0;
    timespec time{};
    if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &time) != 0)
      throw Error(ErrorKind::internal, "process {} has ended", pid);
    seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  }
  return seconds;
}

double units_a_cpu_second(const Load& load, const Path& path, const fs::path& folder) {
  std::string urls;
  for (int i = 0; i < (load.large ? 1 : kDifferentPaths); ++i)
    urls += fmt::format("https://{}:{}/{}\n", Proxies::kHost, path.port,
                        load.large ? "large" : fmt::format("small/{}", i));
  sys::write_file(folder / "urls", urls);
  std::vector<std::string> argv = path.enter;
  argv.insert(argv.end(), {"h2load", "-i", folder / "urls", "-n", std::to_string(load.requests),
                           fmt::format("--connect-to={}:{}", path.address, path.port)});
  argv.insert(argv.end(), load.options.begin(), load.options.end());
  const double before = cpu_seconds(path.workers);
  const std::string report = sys::run_program(argv, 5min);
  std::this_thread::sleep_for(300ms);  // For the log to be stored.
  constexpr std::string_view kCodes = "status codes: ";
  const int answered = std::stoi(report.substr(report.find(kCodes) + kCodes.size()));
  // Squid drops a connection now and then, and with it that client's share. It is credited with the rest.
  if (answered < (path.port == Proxies::kSquidPort ? load.requests * 9 / 10 : load.requests))
    throw Error(ErrorKind::internal, "not every request succeeded:\n{}", report);
  return answered * load.units_in_request / (cpu_seconds(path.workers) - before);
}

// The client runs on the host, at the sandbox's tap, since an emulated guest could not load the gateway.
Path path_through_gateway(Bench& bench, const std::string& sandbox_id) {
  const std::string address =
      sys::run_program(cli_command({"exec", sandbox_id, "--", "python3", "-c", kPrintStandIn}));
  Path path{{"nsenter", "-n", "-t", bench.server.only_vmm()},
            std::string(sys::trim(address)),
            Proxies::kOriginPort,
            {bench.server.pid()}};
  const std::string gateway =
      sys::run_program({"pgrep", "-P", std::to_string(bench.server.pid()), "-f", "__gateway"});
  path.workers.push_back(sys::parse_number<pid_t>(sys::trim(gateway)).value());
  return path;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

void compare(Bench& bench, const Load& load, const Path& ours, const Proxies& proxies) {
  const bool is_http1 = load.options.at(0) == "--h1";
  std::vector<Path> paths{ours, {{}, "127.0.0.1", Proxies::kHaproxyPort, {proxies.haproxy()}}};
  if (is_http1)
    paths.push_back({{}, "127.0.0.1", Proxies::kSquidPort, {proxies.squid()}});  // It has no HTTP/2.
  std::vector<std::vector<double>> rates(paths.size());
  for (int round = 0; round < kEgressRounds; ++round) {
    for (std::size_t i = 0; i < paths.size(); ++i)
      rates[i].push_back(units_a_cpu_second(load, paths[i], bench.server.home()));
  }
  const auto report = [&](const char* other, std::size_t index, double times) {
    bench.report.at_least(fmt::format("{}; beside {}", load.name, other), load.unit, median_of(rates[0]),
                          median_of(rates[index]), load.has_target ? std::optional(times) : std::nullopt);
  };
  if (is_http1) report("Squid", 2, 2);
  report("HAProxy", 1, 1);
}

json::object policy_with(json::array credentials) {
  const json::object egress{{"default_action", "deny"},
                            {"allow", json::array{json::value("https://localhost:8443")}}};
  return {{"egress", egress}, {"credentials", std::move(credentials)}};
}

}  // namespace

std::string egress_settings(const fs::path& folder) {
  Proxies::make_authority(folder / "origin");
  return fmt::format(
      "limits.network_mib_per_second = 100000\negress.allow_private = ['127.0.0.1']\negress.trust_ca_files = "
      "['{}']\n",
      (folder / "origin/authority.pem").native());
}

Task<> measure_egress(Bench& bench) {
  const Proxies proxies(bench.server.home().parent_path() / "origin");
  Load requests{"Requests for 1 KiB, on 32 connections", "1/core s", 1, 40'000, false, {"--h1", "-c", "32"}};
  Load bytes{"Bytes, in downloads of 16 MiB", "MB/core s", 16.0 * kMiB / 1e6, 64, true, {"--h1", "-c", "4"}};
  const std::vector<Load> others{
      {"New connections", "1/core s", 1, 1600, false, {"--h1", "-c", "16", "-H", "connection: close"}},
      {"Requests in HTTP/2", "1/core s", 1, 80'000, false, {"-c", "8", "-m", "16"}, false},
      {"Bytes in HTTP/2", bytes.unit, bytes.units_in_request, 64, true, {"-c", "4"}, false}};

  const json::object plain = policy_with({});
  Created sandbox = co_await bench.server.create(plain);
  Path ours = path_through_gateway(bench, sandbox.id);
  for (const Load& load : {requests, others[0], bytes, others[1], others[2]})
    compare(bench, load, ours, proxies);
  co_await bench.server.remove(sandbox.id);

  const json::object credential{
      {"value", sys::random_hex(20)}, {"to", "localhost:8443"}, {"header", "Authorization"}};
  const json::object with_secret = policy_with(json::array{json::value(credential)});
  sandbox = co_await bench.server.create(with_secret);
  ours = path_through_gateway(bench, sandbox.id);
  requests.name = "Requests, with a secret added and masked";
  bytes.name = "Bytes, with a secret masked";
  requests.has_target = bytes.has_target = false;
  for (const Load& load : {requests, bytes}) compare(bench, load, ours, proxies);
}

}  // namespace paddock::bench
