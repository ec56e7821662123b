#include "engine/firecracker/machine.h"

#include <sys/stat.h>

#include <csignal>

#include "engine/failures.h"
#include "engine/vmm.h"
#include "http/client.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::engine::firecracker {
namespace {

constexpr Duration kApiPatience = 120s;
constexpr Duration kKillPatience = 30s;
constexpr Duration kRetryInterval = 1ms;
// Bounds the work that a guest can cause by writing to its console.
constexpr Duration kReadInterval = 50ms;

constexpr const char* kSnapshotMemory = "run/memory";
// In the machine's folder: every page that has changed since the VMM began, and which those are.
constexpr const char* kChangedMemory = "memory.changed";
constexpr const char* kChangedExtents = "memory.changed.extents";

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace

sys::Fd make_output_pipe() {
  const sys::Pipe pipe = sys::make_pipe();
  sys::check(::fchmod(pipe.reader.get(), 0666), "open a pipe to the jail");
  return sys::open_file(sys::path_of(pipe.reader), O_RDWR | O_NONBLOCK);
}

FirecrackerMachine::FirecrackerMachine(Loop& loop, sys::Workers& workers, Parts parts)
    : loop_(loop),
      workers_(workers),
      folder_(std::move(parts.folder)),
      process_(std::move(parts.process)),
      memory_kills_at_start_(host_memory_kills()),
      api_pause_(parts.console ? ApiPause::none : ApiPause::unknown) {
  if (parts.stays_paused) api_pause_ = ApiPause::with_snapshot;
  const auto open_pipe = [this](std::optional<sys::Stream>& pipe, sys::Fd given, int number) {
    if (!given) {
      // The VMM may have put anything at that number.
      const sys::Fd found = process_.open_proc_file(fmt::format("fd/{}", number), O_PATH);
      if (!fs::is_fifo(sys::path_of(found))) return;
      given = sys::open_file(sys::path_of(found), O_RDWR | O_NONBLOCK);
    }
    pipe.emplace(loop_, std::move(given));
  };
  try {
    open_pipe(console_pipe_, std::move(parts.console), STDOUT_FILENO);
    open_pipe(log_pipe_, std::move(parts.log), kLogFd);
  } catch (const Error& error) {
    log_ = error.what();  // It can be used without them, and if it has ended `wait_for_failure` finds that.
  }
}

Task<sys::Fd> FirecrackerMachine::connect(const char* socket) {
  // It makes its sockets itself, a moment after it starts.
  for (const Deadline deadline = after(kApiPatience);;) {
    if (process_.has_ended(0s)) throw Error(ErrorKind::unavailable, "the VMM has ended");
    try {
      if (!working_directory_) working_directory_ = process_.open_proc_file("cwd", O_PATH | O_DIRECTORY);
      // The jail lets it make no symbolic link, so this path cannot lead to another's socket.
      co_return sys::connect_unix(sys::path_of(working_directory_) / socket);
    } catch (const Error& error) {
      if (Clock::now() > deadline)
        throw Error(ErrorKind::timed_out, "the VMM does not answer: {}", error.what());
    }
    co_await sys::sleep_until(after(kRetryInterval));
  }
}

Task<json::value> FirecrackerMachine::exchange(const char* method, std::string path, json::value body) {
  sys::Fd socket = co_await connect(kApiSocket);
  http::Client client(loop_, std::move(socket), "vmm");
  const http::ClientRequest call{
      .method = method, .target = path, .body = body.is_null() ? "" : json::serialize(body)};
  const Deadline deadline = after(kApiPatience);
  const http::Response response = co_await client.send(call, deadline);
  const std::string answer = co_await client.read_all(deadline, 64 * kKiB);
  if (response.status >= 300)
    throw Error(ErrorKind::internal, "the VMM refused {} {}: {}", method, path, sys::quote(answer, 1024));
  co_return answer.empty() ? json::value() : sys::parse_json(answer);
}

Task<json::value> FirecrackerMachine::request(const char* method, std::string path, json::value body) {
  try {
    co_return co_await exchange(method, std::move(path), std::move(body));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
  }
  exit_status_ = co_await process_.wait(after(kKillPatience));
  throw Error(ErrorKind::unavailable, "{}", explain_exit().message);
}

Task<sys::Stream> FirecrackerMachine::connect_link() {
  // Until the agent listens, Firecracker hangs up. The owner stops this if the guest never does.
  for (Duration pause = kRetryInterval;; pause = std::min<Duration>(2 * pause, 50ms)) {
    sys::Fd socket = co_await connect(kVsockSocket);
    sys::Stream stream(loop_, std::move(socket));
    sys::try_write(stream.fd(), fmt::format("CONNECT {}\n", model::kLinkVsockPort));
    // Anything after the answer's line is stale, as the link's greeting has yet to be sent.
    std::string answer;
    const std::size_t count = co_await stream.read(answer, kUntilCancelled);
    if (count > 0) co_return stream;
    co_await sys::sleep_until(after(pause));
  }
}

// A pause through the API breaks vsock for good in 1.16.1, unless a snapshot follows. So the process is
// stopped.
Task<> FirecrackerMachine::pause() {
  paused_ = true;
  signal_run_state();
  // Its disk may be copied next, so a write that is under way must have ended.
  for (const Deadline deadline = after(kApiPatience); process_.is_running();) {
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "the VMM does not stop");
    co_await sys::sleep_until(after(kRetryInterval));
  }
}

Task<> FirecrackerMachine::resume() {
  paused_ = false;
  signal_run_state();
  if (api_pause_ == ApiPause::unknown) {
    const json::value instance = co_await request("GET", "/", nullptr);
    const bool paused = mentions(json::serialize(instance), R"("state":"Paused")");
    if (paused)
      co_await write_snapshot();  // The next capture adds to the same files, so no change is missed.
    if (!paused) api_pause_ = ApiPause::none;
  }
  if (api_pause_ == ApiPause::with_snapshot) {
    api_pause_ = ApiPause::unknown;
    json::value state = json::object{{"state", "Resumed"}};
    co_await request("PATCH", "/vm", std::move(state));
    api_pause_ = ApiPause::none;
  }
}

void FirecrackerMachine::set_held(bool held) {
  held_ = held;
  signal_run_state();
}

void FirecrackerMachine::signal_run_state() const { process_.signal(paused_ || held_ ? SIGSTOP : SIGCONT); }

Task<> FirecrackerMachine::write_snapshot() {
  json::value files = json::object{
      {"snapshot_type", "Diff"}, {"snapshot_path", kDevicesInJail}, {"mem_file_path", kSnapshotMemory}};
  co_await request("PUT", "/snapshot/create", std::move(files));
  api_pause_ = ApiPause::with_snapshot;
}

// Firecracker writes what has changed since its last snapshot. That stays in its file until it is safe in
// ours.
sys::Extents FirecrackerMachine::gather_changes(std::uint64_t memory_size) const {
  sys::Fd recent =
      open_vmm_file(sys::open_file(sys::path_of(working_directory_) / kSnapshotMemory, O_PATH | O_NOFOLLOW));
  const sys::Extents extents = sys::intersect(sys::data_extents(recent), {{0, memory_size}});
  const sys::Fd all = sys::open_file(folder_ / kChangedMemory, O_WRONLY | O_CREAT);
  sys::copy_extents(extents, sys::reader_of(std::move(recent)), sys::writer_to(all));
  // Listed, since a disk's filesystem may report data where nothing was written.
  sys::Extents changed = sys::unite(sys::read_extents(folder_ / kChangedExtents), extents);
  sys::write_extents(folder_ / kChangedExtents, changed);
  sys::check(::unlinkat(working_directory_.get(), kSnapshotMemory, 0), "remove {}", kSnapshotMemory);
  return changed;
}

Task<Capture> FirecrackerMachine::capture(model::Size size) {
  paused_ = false;
  signal_run_state();
  api_pause_ = ApiPause::unknown;
  json::value state = json::object{{"state", "Paused"}};
  co_await request("PATCH", "/vm", std::move(state));
  co_await write_snapshot();
  const sys::Fd image = process_.open_proc_file(fmt::format("fd/{}", int{kImageMemoryFd}), O_PATH);
  co_return co_await workers_.run([&] {
    const sys::Extents changed = gather_changes(size.memory_mib * kMiB);
    // After a boot it has no image, and the rest is zeros.
    sys::Reader rest = sys::read_zeros;
    if (fs::is_regular_file(sys::path_of(image))) rest = sys::reader_of(open_vmm_file(image));
    return Capture{take_device_state(working_directory_), changed,
                   sys::layered(changed, sys::reader_of(sys::open_file(folder_ / kChangedMemory, O_RDONLY)),
                                std::move(rest))};
  });
}

// It keeps no account of a disk's writes.
Task<bool> FirecrackerMachine::mark_disk(std::string /*name*/, std::string /*keep*/) { co_return false; }

Task<std::optional<sys::Extents>> FirecrackerMachine::disk_writes_since(std::string /*mark*/,
                                                                        model::Size /*size*/) {
  co_return std::nullopt;
}

Task<std::string> FirecrackerMachine::console() {
  co_await request("GET", "/", nullptr);
  co_return console_;
}

Task<> FirecrackerMachine::follow(std::optional<sys::Stream>& pipe, std::string& text) {
  for (std::string more; pipe; more.clear()) {
    co_await pipe->read(more, kUntilCancelled);
    keep_tail(text, more);
    text_added_.notify();
    co_await sys::sleep_until(after(kReadInterval));
  }
  co_await sys::sleep_until(kUntilCancelled);
}

Task<> FirecrackerMachine::wait_for_exit() { exit_status_ = co_await process_.wait(kUntilCancelled); }

Task<> FirecrackerMachine::read_until_fault(std::optional<model::Failure>& fault) {
  for (fault = reported_fault(); !fault; fault = reported_fault()) co_await text_added_.wait(kUntilCancelled);
}

Task<model::Failure> FirecrackerMachine::wait_for_failure() {
  std::optional<model::Failure> fault;
  co_await sys::race(sys::race(wait_for_exit(), read_until_fault(fault)),
                     sys::race(follow(console_pipe_, console_), follow(log_pipe_, log_)));
  co_return fault ? *fault : explain_exit();
}

// Firecracker runs on through these. It gives the guest an I/O error, and it has no way to power off.
std::optional<model::Failure> FirecrackerMachine::reported_fault() const {
  for (const std::string_view line : sys::split(log_, '\n')) {
    if (!mentions(line, "virtio block request")) continue;
    const auto has_errno = [&](int number) { return mentions(line, fmt::format("code: {},", number)); };
    if (has_errno(ENOSPC) || has_errno(EDQUOT)) return explain_disk_fault(true);
    if (has_errno(EIO) || has_errno(EROFS)) return explain_disk_fault(false);
  }
  model::Failure shutdown = explain_guest_shutdown(console_);
  if (shutdown.reason == model::FailureReason::guest_powered_off) return shutdown;
  return std::nullopt;
}

model::Failure FirecrackerMachine::explain_exit() {
  const auto read_rest = [](const std::optional<sys::Stream>& pipe, std::string& text) {
    std::string rest(64 * kKiB, '\0');
    rest.resize(pipe ? sys::try_read(pipe->fd(), rest).value_or(0) : 0);
    keep_tail(text, rest);
  };
  read_rest(console_pipe_, console_);
  read_rest(log_pipe_, log_);
  // When the guest resets its CPU, Firecracker exits as having succeeded.
  if (mentions(log_, "Firecracker exiting successfully")) return explain_guest_shutdown(console_);
  const std::string output = log_.empty() ? console_ : log_;
  return explain_vmm_exit(exit_status_,
                          output.substr(output.size() - std::min<std::size_t>(output.size(), 600)),
                          memory_kills_at_start_);
}

Task<> FirecrackerMachine::kill() {
  process_.signal(SIGKILL);
  co_await process_.wait(after(kKillPatience));
}

Task<> FirecrackerMachine::release() {
  process_.release();
  co_return;
}

}  // namespace paddock::engine::firecracker
