#include "engine/qemu/machine.h"

#include <csignal>

#include "engine/failures.h"
#include "engine/qemu/command_line.h"
#include "sys/crypto.h"
#include "sys/socket.h"

namespace paddock::engine::qemu {
namespace {

constexpr Duration kMigrationPatience = 120s;
constexpr Duration kExitPatience = 30s;

struct Report {
  std::string status;
};
BOOST_DESCRIBE_STRUCT(Report, (), (status))

}  // namespace

struct QemuMachine::Observer {
  void on_event(std::string_view name, const json::value& data) {
    if (name == "MIGRATION") {
      migration_status = sys::from_json<Report>(data).status;
    } else if (name == "STOP") {
      may_have_stopped = true;
    }
    changed.notify();
  }

  std::optional<Monitor> monitor;
  std::string migration_status;
  bool may_have_stopped = true;  // It may have before we were listening.
  bool hung_up = false;
  sys::Event changed;
};

QemuMachine::QemuMachine(Loop& loop, sys::Workers& workers, Parts parts)
    : loop_(loop),
      workers_(workers),
      parts_(std::move(parts)),
      memory_kills_at_start_(host_memory_kills()),
      observer_(std::make_shared<Observer>()),
      tasks_(loop) {
  try {
    observer_->monitor.emplace(sys::Stream(loop, sys::connect_unix(parts_.folder / kMonitorSocket)),
                               std::bind_front(&Observer::on_event, observer_.get()));
    tasks_.spawn(observe(observer_));
  } catch (const Error&) {
    observer_->hung_up = true;  // `wait_for_failure` finds out why.
  }
}

Task<> QemuMachine::observe(std::shared_ptr<Observer> observer) {
  co_await observer->monitor.value().run();
  observer->hung_up = true;
  observer->changed.notify();
}

Task<json::value> QemuMachine::execute(std::string_view command, std::string arguments, int fd) {
  if (!observer_->monitor) throw Error(ErrorKind::unavailable, "the VMM closed its monitor");
  return observer_->monitor->execute(command, std::move(arguments), fd);
}

Task<> QemuMachine::migrate(std::string_view command, std::string uri) {
  // Memory travels as a file of its own, so the stream holds only the devices.
  co_await execute("migrate-set-capabilities",
                   R"({"capabilities":[{"capability":"x-ignore-shared","state":true},)"
                   R"({"capability":"events","state":true}]})");
  std::string& status = observer_->migration_status;
  status.clear();
  co_await execute(command, fmt::format(R"({{"uri":"{}"}})", uri));
  const Deadline deadline = after(kMigrationPatience);
  while (status != "completed") {
    if (status == "failed" || observer_->hung_up)
      throw Error(ErrorKind::internal, "`{}` failed in the VMM", command);
    co_await observer_->changed.wait_for("the VMM to move its device state", deadline);
  }
}

Task<> QemuMachine::load_devices(int fd) {
  std::string problem;
  try {
    co_await migrate("migrate-incoming", fmt::format("fd:{}", fd));
    co_await resume();
    co_return;
  } catch (const Error& error) {
    problem = error.what();
  }
  // After most failures QEMU exits, and gives a better reason as it does.
  const Deadline deadline = after(1s);
  for (bool in_time = true; in_time && !observer_->hung_up;)
    in_time = co_await observer_->changed.wait(deadline);
  if (observer_->hung_up) {
    const model::Failure failure = co_await explain_exit();
    problem = failure.message;
  }
  throw Error(ErrorKind::internal, "cannot restore the VM: {}", problem);
}

Task<sys::Stream> QemuMachine::connect_link() {
  co_return sys::Stream(loop_, sys::connect_unix(parts_.folder / kLinkSocket));
}

Task<> QemuMachine::pause() { co_await execute("stop"); }
Task<> QemuMachine::resume() { co_await execute("cont"); }

void QemuMachine::set_held(bool held) { parts_.process.signal(held ? SIGSTOP : SIGCONT); }

Task<> QemuMachine::capture(const sys::Fd& memory, const sys::Fd& devices) {
  if (!parts_.boot_memory) throw Error(ErrorKind::internal, "QEMU can capture only a machine that it booted");
  co_await execute("getfd", R"({"fdname":"devices"})", devices.get());
  co_await migrate("migrate", "fd:devices");
  co_await workers_.run([&] { sys::copy_sparse(parts_.boot_memory.get(), memory.get()); });
}

Task<model::Failure> QemuMachine::wait_for_failure() {
  while (!observer_->hung_up) {
    if (!std::exchange(observer_->may_have_stopped, false)) {
      co_await observer_->changed.wait(kUntilCancelled);
      continue;
    }
    try {
      const std::optional<model::Failure> failure = co_await explain_stop();
      if (failure) co_return *failure;
    } catch (const Error& error) {
      // A VMM that is merely stuck may come back, with its guest's memory.
      if (error.kind() == ErrorKind::timed_out) observer_->may_have_stopped = true;
    }
  }
  co_return co_await explain_exit();
}

Task<std::optional<model::Failure>> QemuMachine::explain_stop() {
  using Reason = model::FailureReason;
  const json::value reply = co_await execute("query-status");
  const std::string status = sys::from_json<Report>(reply).status;
  if (status == "io-error") {
    const json::value disks = co_await execute("query-block");
    co_return explain_disk_fault(json::serialize(disks).find(R"("io-status":"nospace")") !=
                                 std::string::npos);
  }
  if (status == "internal-error")
    co_return model::Failure{Reason::vmm_exited, "the VMM met an internal error"};
  if (status != "shutdown") co_return std::nullopt;
  const std::string last_words = co_await console();
  co_return explain_guest_shutdown(last_words);
}

Task<std::string> QemuMachine::console() {
  const json::value unread = co_await execute(
      "ringbuf-read",
      fmt::format(R"({{"device":"{}","size":{},"format":"base64"}})", kConsoleDevice, kConsoleKept));
  keep_tail(console_, sys::decode_base64(sys::from_json<std::string>(unread)).value_or(""));
  co_return console_;
}

Task<model::Failure> QemuMachine::explain_exit() {
  std::optional<sys::ExitStatus> status;
  try {
    status = co_await parts_.process.wait(after(kExitPatience));
  } catch (const Error&) {
    co_return model::Failure{model::FailureReason::vmm_exited, "the VMM closed its monitor"};
  }
  std::string output(4 * kKiB, '\0');
  output.resize(parts_.output ? sys::try_read(parts_.output.get(), output).value_or(0) : 0);
  co_return explain_vmm_exit(status, output, memory_kills_at_start_);
}

Task<> QemuMachine::kill() {
  parts_.process.signal(SIGKILL);
  co_await tasks_.stop();
  co_await parts_.process.wait(after(kExitPatience));
}

Task<> QemuMachine::release() {
  parts_.process.release();
  co_await tasks_.stop();
}

}  // namespace paddock::engine::qemu
