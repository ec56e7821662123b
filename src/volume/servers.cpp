#include "volume/servers.h"

#include <csignal>

#include "jail/jail.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::volume {
namespace {

constexpr Duration kIdleLife = 1min;
constexpr Duration kLockPatience = 1min;
constexpr Duration kEndPatience = 30s;
constexpr Duration kForgetPatience = 5s;
// A request starts a server, so without this a tenant could keep a process for each of its volumes.
constexpr std::size_t kMaxIdleServers = 32;
constexpr int kVisitAttempts = 4;
constexpr int kProgramFd = kControlFd + 1;

// FNV-1a. It decides who owns a volume's files, so it must never change.
std::uint32_t owner_number(std::string_view id) {
  std::uint32_t hash = 2'166'136'261;
  for (const unsigned char byte : id) hash = (hash ^ byte) * 16'777'619;
  return hash;
}

sys::Process launch_server(const Folder& folder, const sys::Fd& program, const sys::Fd& control,
                           const sys::Fd& output) {
  const std::uint64_t size = folder.size_bytes();
  // It has no call that makes a symbolic link, a device or a socket, or changes a mode or an owner.
  jail::Spec spec{
      .argv = {fmt::format("/proc/self/fd/{}", kProgramFd), std::string(kServerCommand),
               std::to_string(size)},
      .mounts = jail::system_libraries(),
      .syscalls = jail::allow("fgetxattr flock fsetxattr fsync ftruncate linkat mkdirat openat2 recvmsg "
                              "renameat renameat2 unlinkat utimensat"),
      .max_file_size = size,
      .max_open_files = 65'536,
      .pid_file = "/dev/null",
      .dies_with_caller = true,
      .lasting_owner = owner_number(folder.path.filename().native())};
  spec.mounts.push_back({folder.data(), kDataInJail, jail::Access::write});
  return jail::launch(spec, output.get(), {control.get(), program.get()});
}

}  // namespace

struct Servers::Running {
  Task<> wait_until_idle() const {
    while (connections > 0 || Clock::now() < used_at + kIdleLife) co_await sys::sleep_until(after(kIdleLife));
  }

  Task<> report_end(const std::string& id) {
    const std::optional<sys::ExitStatus> status = co_await process.wait(kUntilCancelled);
    if (is_dismissed) co_return;
    std::string last_words(kKiB, '\0');
    last_words.resize(sys::try_read(output.get(), last_words).value_or(0));
    log::error("the server of volume {} {}: {}", id, status.value().describe(), sys::quote(last_words, kKiB));
  }

  void dismiss() {
    is_dismissed = true;
    process.signal(SIGKILL);
  }

  sys::Process process;
  sys::Stream control;
  sys::Fd output;
  std::size_t connections = 0;
  Deadline used_at = Clock::now();
  bool is_dismissed = false;
};

Servers::Servers(Loop& loop, fs::path folder) : loop_(loop), folder_(std::move(folder)), tasks_(loop) {}

Servers::~Servers() = default;

Task<> Servers::create(std::string id, std::uint64_t size_bytes) {
  co_await workers_.run([&] { folder_of(id).make(size_bytes); });
}

Task<> Servers::remove(std::string id) {
  const auto lock = co_await locks_.lock(id, after(kLockPatience));
  if (const auto found = running_.find(id); found != running_.end()) {
    const std::shared_ptr<Running> running = found->second;
    running->dismiss();
    co_await running->process.wait(after(kEndPatience));
  }
  co_await remover_.run([&] { folder_of(id).remove(); });
}

Task<std::vector<std::uint64_t>> Servers::used_bytes(std::vector<std::string> ids) {
  std::vector<std::uint64_t> used;
  co_await workers_.run([&] {
    for (const std::string& id : ids) used.push_back(folder_of(id).used_bytes());
  });
  co_return used;
}

Task<std::shared_ptr<sys::Duplex>> Servers::connect(std::string id, std::string client, bool read_only) {
  return greet(std::move(id), std::move(client), read_only ? Purpose::read : Purpose::write);
}

Task<Visitor> Servers::visit(std::string id, bool read_only) {
  const link::files::RequestHead probe{.op = link::files::Op::stat, .node = link::files::kRoot};
  for (int attempt = 1;; co_await sys::sleep_until(after(attempt++ * 50ms))) {
    try {
      const std::string name = std::string(kVisitorPrefix) + sys::random_hex(16);
      Visitor visitor(co_await connect(id, name, read_only));
      co_await visitor.ask(probe);
      co_return visitor;
    } catch (const Error& error) {
      // An idle server may have been ending just then.
      if (attempt == kVisitAttempts || error.kind() == ErrorKind::timed_out) throw;
    }
  }
}

Task<> Servers::forget(std::string id, std::string client) {
  if (!running_.contains(id)) {
    const bool has_traces = co_await workers_.run([&] { return folder_of(id).has_traces_of(client); });
    if (!has_traces) co_return;
  }
  const auto connection = co_await greet(id, client, Purpose::forget);
  std::string nothing;
  co_await connection->read(nothing, after(kForgetPatience));
}

Task<std::shared_ptr<sys::Duplex>> Servers::greet(std::string id, std::string client, Purpose purpose) {
  const std::shared_ptr<Running> running = co_await find_or_start(id);
  auto ends = sys::make_socket_pair();
  Greeting greeting{.purpose = purpose};
  client.copy(greeting.client.data(), greeting.client.size());
  sys::write_all(ends.first.get(), {reinterpret_cast<const char*>(&greeting), sizeof greeting}, "a socket");
  const std::array<int, 1> theirs{ends.second.get()};
  if (!sys::send_descriptors(running->control.fd(), 0, theirs))
    throw Error(ErrorKind::unavailable, "the server of volume {} takes no connection", id);

  auto stream = std::make_shared<sys::Stream>(loop_, std::move(ends.first));
  ++running->connections;
  const auto release = [stream, weak = std::weak_ptr(running)](sys::Duplex*) {
    if (const auto server = weak.lock()) {
      --server->connections;
      server->used_at = Clock::now();
    }
  };
  co_return std::shared_ptr<sys::Duplex>(stream.get(), release);
}

Task<std::shared_ptr<Servers::Running>> Servers::find_or_start(const std::string& id) {
  const auto lock = co_await locks_.lock(id, after(kLockPatience));
  // One that is on its way out would take a connection, and do nothing for it.
  for (const Deadline deadline = after(kLockPatience); running_.contains(id);) {
    if (!running_.at(id)->is_dismissed) co_return running_.at(id);
    if (Clock::now() > deadline)
      throw Error(ErrorKind::timed_out, "the server of volume {} does not end", id);
    co_await sys::sleep_until(after(10ms));
  }
  if (!program_) {
    sys::Fd copy = co_await workers_.run([] { return jail::copy_own_program("paddock-volume"); });
    if (!program_) program_ = std::move(copy);
  }
  auto ends = sys::make_socket_pair();
  sys::Pipe output = sys::make_pipe();
  sys::set_nonblocking(output.reader.get());
  sys::set_nonblocking(output.writer.get());
  sys::Process process = co_await workers_.run(
      [&] { return launch_server(folder_of(id), program_, ends.second, output.writer); });
  auto running = std::make_shared<Running>(
      Running{std::move(process), sys::Stream(loop_, std::move(ends.first)), std::move(output.reader)});
  end_spare_server();
  running_.emplace(id, running);
  tasks_.spawn(watch(id, running));
  co_return running;
}

void Servers::end_spare_server() {
  std::vector<Running*> idle;
  for (const auto& [id, running] : running_) {
    if (running->connections == 0 && !running->is_dismissed) idle.push_back(running.get());
  }
  if (idle.size() >= kMaxIdleServers) std::ranges::min(idle, {}, &Running::used_at)->dismiss();
}

Task<> Servers::watch(std::string id, std::shared_ptr<Running> running) {
  const std::shared_ptr<void> until_it_ends(nullptr, [this, id](void*) { running_.erase(id); });
  co_await sys::race(running->report_end(id), running->wait_until_idle());
}

}  // namespace paddock::volume
