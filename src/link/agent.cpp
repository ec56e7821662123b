#include "link/agent.h"

#include "sys/ids.h"

namespace paddock::link {
namespace {

constexpr Duration kAnswerPatience = 30s;
constexpr std::size_t kMaxOwnOutput = 64 * kKiB;

class AttachedProcess final : public model::ProcessStream {
 public:
  AttachedProcess(std::shared_ptr<Connection> connection, const model::AttachRequest& request)
      : call_(std::move(connection), method::kAttach, sys::encode(request)) {}

  Task<std::optional<model::ProcessEvent>> next(Deadline deadline) override {
    std::optional<Message> message = co_await call_.receive(deadline);
    if (!message) co_return std::nullopt;
    co_return call_.decode([&] {
      model::ProcessEvent event = decode_event(std::move(*message));
      if (std::holds_alternative<model::ProcessStarted>(event) == std::exchange(started_, true)) {
        throw Error(ErrorKind::protocol, "process events out of order");
      }
      return event;
    });
  }

 private:
  Call call_;
  bool started_ = false;
};

}  // namespace

Task<> Agent::identify(Identity identity, Deadline deadline) {
  // The time ages on its way to a guest that is slow to answer, so it is sent again until it arrives fresh.
  for (int attempt = 0; attempt < 3; ++attempt) {
    identity.now = sys::now();
    identity.entropy = sys::random_hex(32);
    const Deadline still_fresh = after(250ms);
    Call call(connection_, method::kIdentify, sys::encode(identity));
    co_await await_reply<Nothing>(call, deadline);
    if (Clock::now() < still_fresh) break;
    identity.connections_are_lost = false;
  }
}

Task<bool> Agent::ping(Deadline deadline) {
  Call call(connection_, method::kPing, "{}");
  const std::optional<Message> answer = co_await call.receive(deadline);
  co_return answer.has_value();
}

Task<> Agent::settle(Deadline deadline) {
  Call call(connection_, method::kSettle, "{}");
  co_await await_reply<Nothing>(call, deadline);
}

Task<CommandActivity> Agent::activity(Deadline deadline) {
  Call call(connection_, method::kActivity, "{}");
  co_return co_await await_reply<CommandActivity>(call, deadline);
}

Task<> Agent::quiesce() {
  Call call(connection_, method::kQuiesce, "{}");
  co_await await_reply<Nothing>(call, after(10min));
}

Task<std::string> Agent::run(std::vector<std::string> argv, Deadline deadline) {
  const model::Command command{.argv = std::move(argv)};
  const std::string& program = command.argv.at(0);
  std::string output;
  const std::function<void(std::string_view)> gather = [&](std::string_view bytes) {
    if (output.append(bytes).size() >= kMaxOwnOutput)
      throw Error(ErrorKind::internal, "{} wrote too much in the guest", program);
  };
  const model::ProcessExit exit = co_await model::run_to_end(*this, command, deadline, gather);
  if (exit.exit_code == 0) co_return output;
  throw Error(ErrorKind::internal, "{} exited with code {} in the guest: {}", program, exit.exit_code,
              sys::quote(output));
}

Task<std::unique_ptr<model::ProcessStream>> Agent::attach(model::AttachRequest request) {
  co_return std::make_unique<AttachedProcess>(connection_, request);
}

Task<model::ProcessPage> Agent::list(model::ProcessQuery query) {
  Call call(connection_, method::kList, sys::encode(query));
  model::ProcessPage page = co_await await_reply<model::ProcessPage>(call, after(kAnswerPatience));
  if (page.processes.size() > query.limit)
    throw Error(ErrorKind::protocol, "the guest listed too many processes");
  co_return page;
}

Task<model::ProcessInfo> Agent::get(std::string process_id) {
  Call call(connection_, method::kGet, sys::encode(ProcessName{std::move(process_id)}));
  co_return co_await await_reply<model::ProcessInfo>(call, after(kAnswerPatience));
}

Task<> Agent::signal(model::SignalRequest request) {
  Call call(connection_, method::kSignal, sys::encode(request));
  co_await await_reply<Nothing>(call, after(kAnswerPatience));
}

Task<> Agent::write_input(model::InputRequest request, std::string data, Deadline deadline) {
  Call call(connection_, method::kInput, sys::encode(request), Call::Input::streamed);
  call.send(MessageType::input, data);
  co_await await_reply<Nothing>(call, deadline);
}

Task<> Agent::resize(model::ResizeRequest request) {
  Call call(connection_, method::kResize, sys::encode(request));
  co_await await_reply<Nothing>(call, after(kAnswerPatience));
}

Task<model::GuestStats> Agent::stats() {
  Call call(connection_, method::kStats, "{}");
  co_return co_await await_reply<model::GuestStats>(call, after(kAnswerPatience));
}

}  // namespace paddock::link
