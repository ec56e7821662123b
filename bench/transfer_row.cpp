#include <fmt/format.h>

#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kTransferRounds = 3;

// Serves /large, and anything else as one line.
constexpr const char* kGuestServer = R"(
import socket
listener = socket.create_server(("127.0.0.1", 8000))
piece = bytes(1 << 20)
while True:
    with listener.accept()[0] as client:
        pieces = 500 if b"/large" in client.recv(4096) else 0
        client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n\n" % (1 + (pieces << 20)))
        for _ in range(pieces):
            client.sendall(piece)
)";

// 100 folders of 100 files, from 100 bytes to 10 KB.
constexpr const char* kMakeInputs = R"(
  head -c 1G /dev/urandom >large
  for folder in $(seq 100); do
    mkdir -p tree/$folder
    head -c $((folder * 10000)) large | split -b $((folder * 100)) - tree/$folder/
  done
)";

// Scripts for bash, in a folder of their own.
struct Transfer {
  const char* name;
  const char* ours;
  const char* theirs;
  const char* before;
  const char* check;
};

constexpr const char* kClearGuest = "$paddock exec $id -- sh -c 'rm -rf large tree; sync'";
constexpr const char* kLargeIsIn = "test $($paddock exec $id -- stat -c %s large) = $((1 << 30))";
constexpr const char* kTreeIsIn = "test $($paddock exec $id -- find tree -type f | wc -l) = 10000";
constexpr const char* kFetchThroughSsh = "curl -sf --unix-socket ../l -o /dev/null http://localhost/large";
constexpr const char* kAskThroughSsh = "curl -sf --unix-socket ../l 'http://localhost/[1-200]' >/dev/null";

constexpr std::array<Transfer, 10> kTransfers{{
    {"1 GiB in by `paddock cp`; beside scp", "$paddock cp large $id:large", "$scp large $peer:large",
     kClearGuest, kLargeIsIn},
    {"1 GiB in by curl; beside scp", "curl -sf -T large -H \"$auth\" $files/content?path=large -o /dev/null",
     "$scp large $peer:large", kClearGuest, kLargeIsIn},
    {"1 GiB out by `paddock cp`; beside scp", "$paddock cp $id:large copy", "$scp $peer:large copy",
     "rm -f copy", "cmp large copy"},
    {"1 GiB out by curl; beside scp", "curl -sf -H \"$auth\" $files/content?path=large -o copy",
     "$scp $peer:large copy", "rm -f copy", "cmp large copy"},
    {"10,000 small files in; beside tar over ssh", "$paddock cp tree $id:tree", "tar -c tree | $ssh tar -x",
     kClearGuest, kTreeIsIn},
    {"10,000 small files out; beside tar over ssh", "$paddock cp $id:tree out/tree",
     "$ssh tar -c tree | tar -x -C out", "rm -rf copy out; mkdir out", "diff -r tree out/tree"},
    {"500 MiB from a port, by `paddock forward`; beside ssh -L",
     "curl -sf -o /dev/null http://127.0.0.1:18001/large", kFetchThroughSsh, ":", ":"},
    {"The same by a link", "curl -sf -o /dev/null -H \"$token\" ${link}large", kFetchThroughSsh, ":", ":"},
    {"200 connections, by `paddock forward`; beside ssh -L",
     "curl -sf 'http://127.0.0.1:18001/[1-200]' >/dev/null", kAskThroughSsh, ":", ":"},
    {"The same by a link", R"(curl -sf -H "$token" "$link[1-200]" >/dev/null)", kAskThroughSsh, ":", ":"},
}};

Task<Duration> time_script(Bench& bench, const std::string& preamble, std::string_view script) {
  std::vector<std::string> argv{"bash", "-c",
                                fmt::format("set -eo pipefail\n{}\n{}\necho", preamble, script)};
  const Deadline start = Clock::now();
  co_return co_await time_first_output(bench.host.loop, std::move(argv)) - start;
}

Task<> time_transfer(Bench& bench, const std::string& preamble, const Transfer& transfer, const char* script,
                     Samples& samples) {
  co_await time_script(bench, preamble, transfer.before);
  ::sync();
  co_await sys::sleep_until(after(4s));  // The guest's allowance of disk writes fills up again.
  samples.add(co_await time_script(bench, preamble, script));
  co_await time_script(bench, preamble, transfer.check);
}

}  // namespace

Task<> measure_transfers(Bench& bench) {
  const Created sandbox = co_await bench.server.create();
  std::optional<sys::Process> master;
  const std::vector<std::string> ssh = co_await open_ssh(bench, sandbox.id, master);
  std::vector<std::string> serve{"sh", "-c", "python3 -c \"$0\" >/dev/null 2>&1 & sleep 2; echo",
                                 kGuestServer};
  co_await bench.server.run(sandbox.id, std::move(serve));
  const sys::Process forwarder = sys::spawn(cli_command({"forward", sandbox.id, "18001:8000"}), {-1, -1, -1});

  const cli::ServerAddress server = cli::require_server({.home = bench.server.home()});
  const std::string link(sys::trim(sys::run_program(cli_command({"port", "share", sandbox.id, "8000"}))));
  const fs::path folder = bench.server.home() / "transfers";
  fs::create_directory(folder);
  const std::string preamble = fmt::format(
      "cd '{}'; paddock='{}' id={} ssh='{}' peer={} scp='scp -F none -o ControlPath={}'\n"
      "auth='Authorization: Bearer {}' files={}/v1/sandboxes/$id/files link={} token='X-Paddock-Token: {}'",
      folder.native(), cli_command({}).at(0), sandbox.id, fmt::join(ssh, " "), ssh.back(),
      ssh.at(ssh.size() - 2), server.api_key, server.url, link.substr(0, link.find('?')),
      link.substr(link.find('=') + 1, link.find_first_of(" \n") - link.find('=') - 1));
  co_await time_script(bench, preamble, kMakeInputs);
  // A Unix socket, since the master is in the VM's network namespace.
  co_await time_script(bench, preamble, "${ssh% *} -O forward -L $PWD/../l:127.0.0.1:8000 $peer");

  for (const Transfer& transfer : kTransfers) {
    Samples ours;
    Samples theirs;
    for (int round = 0; round < kTransferRounds; ++round) {
      co_await time_transfer(bench, preamble, transfer, transfer.ours, ours);
      co_await time_transfer(bench, preamble, transfer, transfer.theirs, theirs);
    }
    bench.report.faster(transfer.name, ours, theirs, 2);
  }
}

}  // namespace paddock::bench
