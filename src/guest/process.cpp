#include "guest/process.h"

#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>

#include "guest/terminal.h"
#include "link/protocol.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kRetainedPerProcess = 4 * kMiB;
constexpr std::size_t kMaxUnsent = 128 * kKiB;

// After the main process, children that hold its pipes get this long to finish writing, as in SPACE.
constexpr Duration kOutputGrace = 1s;
// So that a slow reader does not use up the grace, this much is read without waiting for it.
constexpr std::size_t kGraceBytes = 1 * kMiB;

// After a wake or the server's restart, a reader gets this long to come back before any output is dropped.
constexpr Duration kReaderPatience = 1min;

bool disk_is_full() {
  struct statvfs disk{};
  return ::statvfs("/", &disk) == 0 && (disk.f_bavail * disk.f_frsize < 256 * kKiB || disk.f_favail == 0);
}

// Owned by the user, who may then open it again as /dev/stdout.
sys::Pipe pipe_for(const Account& account) {
  sys::Pipe pipe = sys::make_pipe();
  if (account.uid != 0) sys::check(::fchown(pipe.reader.get(), account.uid, account.gid), "hand over a pipe");
  return pipe;
}

struct StandardStreams {
  sys::Pipe in;
  std::array<sys::Pipe, 2> out;
};

StandardStreams piped_streams(const Account& account, bool open_stdin) {
  return {open_stdin ? pipe_for(account) : sys::Pipe{sys::open_file("/dev/null", O_RDONLY), {}},
          {pipe_for(account), pipe_for(account)}};
}

StandardStreams terminal_streams(const Account& account, model::TerminalSize size) {
  const Terminal terminal = open_terminal(account, size);
  const auto copy = [](const sys::Fd& end) {
    return sys::Fd(sys::check(::fcntl(end.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
  };
  return {{copy(terminal.theirs), copy(terminal.ours)},
          {{{copy(terminal.ours), copy(terminal.theirs)}, {{}, copy(terminal.theirs)}}}};
}

}  // namespace

Process::Process(Services& services, std::string id, const model::Command& command,
                 const model::Environment& env, const Account& account)
    : services_(services),
      info_{.id = std::move(id),
            .argv = command.argv,
            .cwd = command.cwd,
            .user = command.user,
            .env = command.env,
            .tag = command.tag},
      wait_for_pipes_(command.wait_for_pipes),
      has_terminal_(command.terminal.has_value()),
      timeout_target_(command.timeout_target),
      launch_(std::make_unique<Launch>(command, env, account)),
      input_(services.poller) {
  Poller& poller = services.poller;
  auto [in, out] = command.terminal ? terminal_streams(account, *command.terminal)
                                    : piped_streams(account, command.open_stdin);
  sys::Pipe launched = sys::make_pipe();

  // Everything that can fail comes before the child, which uses this object's memory.
  if (in.writer) input_.open(std::move(in.writer));
  for (const std::size_t index : {0, 1}) {
    if (!out.at(index).reader) continue;
    sys::set_nonblocking(out.at(index).reader.get());
    outputs_.at(index).emplace(poller, std::move(out.at(index).reader), EPOLLIN, [this, index] {
      read_output(index);
      finish_when_done();
    });
  }
  launch_pipe_.emplace(poller, std::move(launched.reader), EPOLLIN, [this] { on_launched(); });
  if (command.timeout_ms) {
    const auto delay =
        std::min<std::chrono::milliseconds>(*command.timeout_ms * 1ms, std::chrono::years(100));
    timeout_.emplace(poller, delay, [this] { on_timeout(); });
  }
  cgroup_ = &services.cgroups.acquire();
  try {
    info_.pid = launch_->start(cgroup_->fd(), {in.reader.get(), out[0].writer.get(), out[1].writer.get()});
  } catch (const Error&) {
    services.cgroups.release(*cgroup_);
    throw;
  }
}

void Process::on_launched() {
  start_failure_ = launch_->failure();
  launch_.reset();
  launch_pipe_.reset();
  finish_when_done();
}

void Process::on_timeout() {
  timed_out_ = true;
  signal({.signal = SIGKILL, .target = timeout_target_});
}

void Process::kill_tree() {
  cgroup_->kill();
  if (!reaped()) ::kill(info_.pid, SIGKILL);  // Root can move it out of the group.
  wait_for_pipes_ = false;
  finish_when_done();
}

void Process::signal(const model::SignalRequest& request) {
  if (finished_at_) return;
  if (request.target == model::SignalTarget::tree) {
    kill_tree();
    return;
  }
  if (request.target == model::SignalTarget::process) {
    if (!reaped()) ::kill(info_.pid, request.signal);
    wait_for_pipes_ = false;
    finish_when_done();
    return;
  }
  // Until the child has its own session there is no group to signal.
  if (::kill(-info_.pid, request.signal) != 0 && !reaped()) ::kill(info_.pid, request.signal);
}

void Process::resize(model::TerminalSize size) {
  if (!has_terminal_ || !outputs_[0]) throw Error(ErrorKind::conflict, "the process has no terminal");
  resize_terminal(outputs_[0]->fd(), size);
}

void Process::on_reaped(int wait_status) {
  wait_status_ = wait_status;
  if (!wait_for_pipes_) timeout_.reset();
  finish_when_done();
}

std::size_t Process::read_output(std::size_t index) {
  std::optional<Watch>& pipe = outputs_.at(index);
  if (!pipe) return 0;
  const auto count = read_output_of(*pipe);
  if (count == 0) pipe.reset();
  if (!count || *count == 0) return 0;
  log_.append(static_cast<model::OutputStream>(index), {read_buffer().data(), *count});
  if (reaped()) read_since_reaped_ += *count;
  retain_at_most(kRetainedPerProcess);
  services_.on_output();
  return *count;
}

void Process::finish_when_done() {
  if (reaped() && !launch_ && !finished_at_) {
    if (!outputs_[0] && !outputs_[1]) {
      finish();
    } else if (!wait_for_pipes_ && !grace_) {
      grace_.emplace(services_.poller, kOutputGrace, [this] {
        finish();
        serve_readers();
      });
    }
  }
  serve_readers();
}

void Process::finish() {
  bool output_open = false;
  for (const std::size_t index : {0, 1}) {
    std::optional<Watch>& pipe = outputs_.at(index);
    // What is in the pipe now still counts. A child may write more for ever.
    int waiting = 0;
    if (pipe) ::ioctl(pipe->fd(), FIONREAD, &waiting);
    for (std::size_t count = 1; waiting > 0 && count > 0; waiting -= static_cast<int>(count)) {
      count = read_output(index);
    }
    read_output(index);  // Sees the end, if the pipe has one.
    output_open = output_open || pipe;
    if (pipe) services_.sink.drain(pipe->release());
    pipe.reset();
  }
  info_.exit = describe_exit();
  info_.exit->output_open = output_open;
  finished_at_ = Clock::now();
  timeout_.reset();
  grace_.reset();
  input_.close();
  services_.cgroups.release(*std::exchange(cgroup_, nullptr));
}

model::ProcessExit Process::describe_exit() {
  const int status = wait_status_.value_or(0);
  model::ProcessExit exit{
      .exit_code = WEXITSTATUS(status), .signal = {}, .cause = {}, .ended_at = sys::now()};
  if (WIFSIGNALED(status)) {
    exit.status = model::ExitStatus::signaled;
    exit.signal = WTERMSIG(status);
    exit.exit_code = 128 + WTERMSIG(status);
  }
  if (timed_out_) {
    exit.status = model::ExitStatus::timed_out;
    exit.exit_code = 124;
  }
  exit.cause = cgroup_->limit_reached();
  if (!exit.cause && exit.exit_code != 0 && disk_is_full()) exit.cause = model::ExitCause::disk_full;
  return exit;
}

void Process::attach(const std::shared_ptr<link::Channel>& channel, const model::AttachRequest& request) {
  Reader reader{.channel = channel, .next_seq = request.from_now ? log_.end_seq() : request.after_seq + 1};
  if (reader.next_seq < log_.first_seq() || reader.next_seq > log_.end_seq()) {
    reader.next_seq = log_.first_seq();
    reader.gap = {.next_seq = log_.first_seq(), .lost = log_.first_seq() > 1};
  }
  readers_.push_back(std::move(reader));
  reader_expected_.reset();
  channel->on_change = [self = shared_from_this()] { self->serve_readers(); };
  serve_readers();
}

void Process::expect_no_reader() {
  reader_expected_.reset();
  serve_readers();
}

void Process::serve_readers() {
  std::erase_if(readers_, [this](Reader& reader) { return !serve(reader); });
  const bool reader_behind = std::ranges::any_of(
      readers_, [this](const Reader& reader) { return reader.next_seq < log_.end_seq(); });
  const bool out_of_room = reader_expected_ && log_.cost() >= kRetainedPerProcess;
  const bool paused = (reader_behind || out_of_room) && (!grace_ || read_since_reaped_ >= kGraceBytes);
  for (auto& pipe : outputs_) {
    if (pipe) pipe->set_enabled(!paused);
  }
}

bool Process::serve(Reader& reader) {
  link::Channel& channel = *reader.channel;
  if (channel.was_cut())
    reader_expected_.emplace(services_.poller, kReaderPatience, [this] { expect_no_reader(); });
  if (channel.closed()) return false;
  if (launch_) return true;
  if (start_failure_) {
    link::send_error(channel, *start_failure_);
    return false;
  }
  if (!std::exchange(reader.greeted, true)) {
    channel.send(link::MessageType::started, sys::encode(model::ProcessStarted{info_.pid, has_terminal_}));
    if (reader.gap) channel.send(link::MessageType::gap, sys::encode(*reader.gap));
  }
  for (; reader.next_seq < log_.end_seq() && channel.unsent() < kMaxUnsent; ++reader.next_seq) {
    link::send_output(channel, log_.read(reader.next_seq));
  }
  if (!info_.exit || reader.next_seq < log_.end_seq()) return true;
  channel.send(link::MessageType::exit, sys::encode(*info_.exit));
  channel.finish();
  return false;
}

void Process::retain_at_most(std::size_t limit) {
  std::uint64_t needed_from = reader_expected_ ? log_.first_seq() : log_.end_seq();
  for (const Reader& reader : readers_) needed_from = std::min(needed_from, reader.next_seq);
  log_.trim(limit, needed_from);
}

}  // namespace paddock::guest
