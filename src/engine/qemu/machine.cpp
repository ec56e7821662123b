#include "engine/qemu/machine.h"

#include <fcntl.h>

#include <csignal>

#include "engine/failures.h"
#include "engine/qemu/command_line.h"
#include "engine/qemu/disk_marks.h"
#include "engine/vmm.h"
#include "sys/crypto.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::engine::qemu {
namespace {

constexpr Duration kMigrationPatience = 120s;
constexpr Duration kExitPatience = 30s;

struct Report {
  std::string status;
};
BOOST_DESCRIBE_STRUCT(Report, (), (status))

struct CharacterDevice {
  std::string label;
  std::string filename;
};
BOOST_DESCRIBE_STRUCT(CharacterDevice, (), (label, filename))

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

Monitor& QemuMachine::monitor() {
  if (!observer_->monitor) throw Error(ErrorKind::unavailable, "the VMM closed its monitor");
  return *observer_->monitor;
}

Task<json::value> QemuMachine::execute(std::string_view command, std::string arguments, int fd) {
  return monitor().execute(command, std::move(arguments), fd);
}

Task<std::shared_ptr<const sys::ProcessMemory>> QemuMachine::guest_memory(model::Size size) {
  const json::value reply = co_await execute("human-monitor-command", R"({"command-line":"gpa2hva 0"})");
  const auto text = sys::from_json<std::string>(reply);
  const std::uint64_t address = std::strtoull(&text[text.rfind(' ') + 1], nullptr, 16);
  if (address == 0 || address % sys::kPageSize != 0)
    throw Error(ErrorKind::protocol, "the VMM does not say where its memory is: {}", sys::quote(text));
  co_return std::make_shared<const sys::ProcessMemory>(parts_.process, address, size.memory_mib * kMiB);
}

Task<> QemuMachine::migrate(std::string_view command, std::string uri) {
  co_await execute("migrate-set-capabilities", R"({"capabilities":[{"capability":"events","state":true}]})");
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

Task<> QemuMachine::load(int fd, const MachineSpec& spec) {
  std::string problem;
  try {
    // First, since devices read their queues as they load.
    if (spec.patch) {
      const auto memory = co_await guest_memory(spec.size);
      const sys::Writer write = std::bind_front(&sys::ProcessMemory::write, memory);
      co_await spec.patch(write);
    }
    co_await migrate("migrate-incoming", fmt::format("fd:{}", fd));
    if (!spec.stays_paused) co_await resume();
    co_return;
  } catch (const Error& error) {
    if (!error.details().empty()) throw;  // The patch's own.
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

// A stopped QEMU does not tell the guest's port. If that was waiting to write it then waits for ever, also in
// every clone.
Task<> QemuMachine::wait_for_hang_up() {
  for (const Deadline deadline = after(kExitPatience);; co_await sys::sleep_until(after(1ms))) {
    const json::value reply = co_await execute("query-chardev");
    for (const CharacterDevice& device : sys::from_json<std::vector<CharacterDevice>>(reply)) {
      if (device.label == "link" && device.filename.starts_with("disconnected:")) co_return;
    }
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "the VMM does not let go of the link");
  }
}

Task<> QemuMachine::pause() { co_await execute("stop"); }
Task<> QemuMachine::resume() { co_await execute("cont"); }

void QemuMachine::set_held(bool held) { parts_.process.signal(held ? SIGSTOP : SIGCONT); }

// The pages that QEMU has written to are its own, and the kernel knows which. So QEMU only saves its devices.
Task<Capture> QemuMachine::capture(model::Size size) {
  const auto memory = co_await guest_memory(size);
  co_await execute("xen-save-devices-state",
                   fmt::format(R"({{"filename":"/{}","live":false}})", kDevicesInJail));
  const sys::Fd root = parts_.process.open_proc_file("root", O_PATH | O_DIRECTORY);
  co_return co_await workers_.run([&] {
    return Capture{take_device_state(root), memory->private_pages(),
                   std::bind_front(&sys::ProcessMemory::read, memory)};
  });
}

Task<bool> QemuMachine::mark_disk(std::string name, std::string keep) {
  co_await add_disk_mark(monitor(), std::move(name), std::move(keep));
  co_return true;
}

Task<std::optional<sys::Extents>> QemuMachine::disk_writes_since(std::string mark, model::Size size) {
  return read_disk_mark(loop_, monitor(), std::move(mark), parts_.folder / "marks.sock",
                        size.disk_mib * kMiB);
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
