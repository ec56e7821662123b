#include "link/agent.h"
#include "link/stream.h"

namespace paddock::link {
namespace {

// Removing a large tree, or copying a large file into place, is slow on an emulated CPU.
constexpr Duration kFileWorkPatience = 10min;
constexpr Duration kConnectPatience = 30s;

// The times go into answers, which must be able to spell them.
void clamp_time(Time& time) { time = std::clamp(time, Time(), Time(253'402'300'799s)); }

model::FileResult checked(model::FileResult result, model::FileVerb verb) {
  using enum model::FileVerb;
  if ((verb == stat || verb == read || verb == pack) && result.entries.size() != 1)
    throw Error(ErrorKind::protocol, "the guest did not describe the file");
  for (model::FileInfo& entry : result.entries) clamp_time(entry.modified_at);
  return result;
}

Task<> feed(CallStream& call, const model::ByteSource& input) {
  try {
    for (bool more = true; more;) {
      const std::string piece = co_await input();
      more = !piece.empty();
      if (more) co_await call.write(piece, after(kFileWorkPatience));
    }
    call.end_output();
  } catch (const Error& error) {
    if (error.detail("reason") != "input_refused") throw;  // Otherwise the answer says why.
  }
  co_await sys::sleep_until(after(kFileWorkPatience));
  throw no_answer();
}

Task<> take_result(CallStream& call, Deadline deadline, model::FileResult& result) {
  result = co_await call.reply<model::FileResult>(deadline);
}

class WatchedFiles final : public model::FileWatch {
 public:
  WatchedFiles(std::shared_ptr<Connection> connection, const model::WatchRequest& request)
      : call_(std::move(connection), method::kWatch, sys::encode(request)) {}

  Task<> begin() { co_await await_reply<std::vector<model::FileEvent>>(call_, after(kFileWorkPatience)); }

  Task<std::vector<model::FileEvent>> next(Deadline deadline) override {
    const std::optional<Message> message = co_await call_.receive(deadline);
    if (!message) co_return std::vector<model::FileEvent>();
    co_return call_.decode([&] { return sys::decode<std::vector<model::FileEvent>>(message->payload); });
  }

 private:
  Call call_;
};

}  // namespace

Task<model::FileResult> Agent::work_on_files(model::FileRequest request, model::ByteSource input) {
  CallStream call(connection_, method::kFiles, sys::encode(request));
  model::FileResult result;
  if (input) {
    // A refusal may come before the input's end.
    co_await sys::race(take_result(call, kUntilCancelled, result), feed(call, input));
  } else {
    co_await take_result(call, after(kFileWorkPatience), result);
  }
  co_return checked(std::move(result), request.verb);
}

Task<model::FileReading> Agent::read_files(model::FileRequest request) {
  auto call = std::make_unique<CallStream>(connection_, method::kFiles, sys::encode(request));
  model::FileResult result = co_await call->reply<model::FileResult>(after(kFileWorkPatience));
  result = checked(std::move(result), request.verb);
  co_return model::FileReading{std::move(result.entries[0]), result.bytes, std::move(call)};
}

Task<std::unique_ptr<model::FileWatch>> Agent::watch(model::WatchRequest request) {
  auto watch = std::make_unique<WatchedFiles>(connection_, request);
  co_await watch->begin();
  co_return watch;
}

Task<model::KeptEvents> Agent::use_kept_watch(model::KeptWatchRequest request) {
  Call call(connection_, method::kKeptWatch, sys::encode(request));
  co_return co_await await_reply<model::KeptEvents>(call, after(kFileWorkPatience));
}

Task<model::ChangeReport> Agent::track_changes(model::ChangeRequest request) {
  Call call(connection_, method::kChanges, sys::encode(request));
  model::ChangeReport report = co_await await_reply<model::ChangeReport>(call, after(kFileWorkPatience));
  for (model::ChangedFile& file : report.files) clamp_time(file.last_modified_at);
  if (report.observed_since) clamp_time(*report.observed_since);
  if (report.retained_since) clamp_time(*report.retained_since);
  co_return report;
}

Task<std::unique_ptr<sys::Duplex>> Agent::connect(std::uint16_t port, bool skips_loopback) {
  auto call = std::make_unique<CallStream>(connection_, method::kConnect,
                                           sys::encode(PortRequest{port, skips_loopback}));
  co_await call->reply<Nothing>(after(kConnectPatience));
  co_return call;
}

}  // namespace paddock::link
