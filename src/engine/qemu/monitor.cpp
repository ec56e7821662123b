#include "engine/qemu/monitor.h"

#include "sys/files.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::engine::qemu {
namespace {

constexpr std::size_t kMaxLine = 256 * kKiB;
constexpr Duration kReplyPatience = 60s;

struct MonitorMessage {
  std::optional<std::string> event;
  json::value data;
  std::optional<std::uint64_t> id;
};
BOOST_DESCRIBE_STRUCT(MonitorMessage, (), (event, data, id))

}  // namespace

Monitor::Monitor(sys::Stream socket, EventHandler on_event)
    : socket_(std::move(socket)), on_event_(std::move(on_event)) {
  // QEMU takes commands in order, so nothing needs to wait for its greeting or for this reply.
  sys::try_write(socket_.fd(), R"({"execute":"qmp_capabilities"})");
}

Task<> Monitor::run() {
  try {
    for (std::string buffer; buffer.size() <= kMaxLine;) {
      const std::size_t count = co_await socket_.read(buffer, kUntilCancelled);
      if (count == 0) break;
      std::size_t start = 0;
      for (auto end = buffer.find('\n'); end != std::string::npos; end = buffer.find('\n', start)) {
        handle(sys::parse_json(std::string_view(buffer).substr(start, end - start)));
        start = end + 1;
      }
      buffer.erase(0, start);
    }
  } catch (const Error& error) {
    log::warning("a VMM's monitor sent garbage: {}", error.what());
  }
  closed_ = true;
  changed_.notify();
}

void Monitor::handle(const json::value& message) {
  const auto fields = sys::from_json<MonitorMessage>(message);
  if (fields.event) on_event_(*fields.event, fields.data);
  if (const auto reply = replies_.find(fields.id.value_or(0)); reply != replies_.end()) {
    reply->second = message;
    changed_.notify();
  }
}

Task<json::value> Monitor::execute(std::string_view command, std::string arguments, int fd) {
  const std::uint64_t id = ++last_id_;
  const auto forget = [this](const std::uint64_t* key) { replies_.erase(*key); };
  const std::unique_ptr<const std::uint64_t, decltype(forget)> slot(&id, forget);
  const std::optional<json::value>& reply = replies_[id];

  const bool has_fd = fd < 0 || sys::send_descriptors(socket_.fd(), ' ', std::span(&fd, 1));
  const std::string line =
      fmt::format(R"({{"execute":"{}","arguments":{},"id":{}}})", command, arguments, id);
  // Commands are tiny. If one does not fit, QEMU has not read for a very long time.
  if (!has_fd || sys::try_write(socket_.fd(), line) != line.size()) {
    throw Error(ErrorKind::unavailable, "the VMM takes no commands");
  }
  const Deadline deadline = after(kReplyPatience);
  while (!reply && !closed_) co_await changed_.wait_for("the VMM to answer", deadline);
  if (!reply) throw Error(ErrorKind::unavailable, "the VMM closed its monitor");
  if (const json::value* result = reply->as_object().if_contains("return")) co_return *result;
  throw Error(ErrorKind::internal, "the VMM refused `{}`: {}", command,
              sys::quote(json::serialize(*reply), 512));
}

}  // namespace paddock::engine::qemu
