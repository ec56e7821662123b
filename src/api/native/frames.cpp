#include "api/native/frames.h"

#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/views.h"
#include "sys/crypto.h"

namespace paddock::api::native {
namespace {

// An event's id is its chunk's number, and none of those is this large.
constexpr std::uint64_t kFirstForeignId = std::uint64_t{1} << 53;

class ProcessFrames final : public FrameSource {
 public:
  ProcessFrames(std::string process_id, control::AttachedProcess process, std::uint64_t after_id)
      : process_id_(std::move(process_id)), process_(std::move(process)), after_id_(after_id) {}

  model::Guest* process_host() const override { return has_started_ ? &process_.visit->guest() : nullptr; }

 private:
  Task<Frames> produce(Deadline deadline) override {
    const std::optional<model::ProcessEvent> event = co_await process_.events->next(deadline);
    if (!event) co_return Frames();
    co_return std::visit([this](const auto& one) { return render(one); }, *event);
  }

  Frames render(const model::ProcessStarted& started) {
    has_started_ = true;
    return {make_frame("process_started", {{"process_id", process_id_}, {"pid", started.pid}})};
  }

  Frames render(const model::OutputGap& gap) {
    truncated_ = truncated_ || gap.lost;
    const char* reason = after_id_ >= kFirstForeignId ? "cursor_replay_unavailable" : "cursor_out_of_window";
    return {make_frame("resync_required", json::object{{"reason", reason}}, gap.next_seq - 1)};
  }

  Frames render(const model::OutputChunk& chunk) {
    if (!first_output_at_) first_output_at_ = Clock::now();
    // Written directly, as base64 needs no escaping and this is where nearly all the bytes go.
    Frames frames(1);
    auto& [type, text, id] = frames[0];
    type = chunk.stream == model::OutputStream::out ? "stdout" : "stderr";
    text = fmt::format(R"({{"type":"{}","seq":{},"data_base64":")", type, chunk.seq);
    sys::append_base64(text, chunk.data);
    text += "\"}";
    id = chunk.seq;
    return frames;
  }

  Frames render(const model::ProcessExit& exit) {
    has_ended_ = true;
    json::object fields{{"process_id", process_id_},
                        {"exit_code", exit.exit_code},
                        {"status", sys::name_of(exit.status)},
                        {"output_truncated", truncated_}};
    if (exit.output_open) fields["output_open"] = true;
    if (exit.cause) fields["cause"] = sys::name_of(*exit.cause);
    const Duration waited = first_output_at_.value_or(Clock::now()) - attached_at_;
    return {Frame{.text = guest_timing(waited)}, make_frame("process_exited", fields),
            closed_frame("backend_closed")};
  }

  std::string process_id_;
  control::AttachedProcess process_;
  std::uint64_t after_id_;
  Deadline attached_at_ = Clock::now();
  std::optional<Deadline> first_output_at_;
  bool has_started_ = false;
  bool truncated_ = false;
};

// A watch never replays.
class WatchFrames final : public FrameSource {
 public:
  WatchFrames(std::shared_ptr<control::Visit> visit, std::unique_ptr<model::FileWatch> watch,
              std::uint64_t after_id)
      : visit_(std::move(visit)),
        watch_(std::move(watch)),
        last_id_(after_id % kFirstForeignId),
        is_resumed_(after_id > 0) {}

 private:
  Task<Frames> produce(Deadline deadline) override {
    Frames frames;
    if (std::exchange(is_resumed_, false)) {
      frames.push_back(
          make_frame("resync_required", json::object{{"reason", "cursor_replay_unavailable"}}, ++last_id_));
      co_return frames;
    }
    const std::vector<model::FileEvent> events = co_await watch_->next(deadline);
    for (const auto& [path, kind] : events) {
      ++last_id_;
      frames.push_back(
          kind == model::FileEventKind::unknown
              ? make_frame("resync_required", json::object{{"reason", "file_watch_restarted"}}, last_id_)
              : make_frame("file_event", {{"seq", last_id_}, {"path", path}, {"kind", sys::name_of(kind)}},
                           last_id_));
    }
    co_return frames;
  }

  std::shared_ptr<control::Visit> visit_;
  std::unique_ptr<model::FileWatch> watch_;
  std::uint64_t last_id_;
  bool is_resumed_;
};

}  // namespace

Frame make_frame(std::string type, const json::object& fields, std::optional<std::uint64_t> id) {
  json::object data{{"type", type}};
  data.insert(fields.begin(), fields.end());
  return {std::move(type), json::serialize(data), id};
}

Frame attached_frame(control::Services& services, const model::Session& session) {
  return make_frame(
      "attached",
      {{"session_id", session.id}, {"route_generation", 1}, {"current_node_id", services.node.id()}});
}

Frame closed_frame(const char* reason) { return make_frame("closed", json::object{{"reason", reason}}); }

Task<Frames> FrameSource::next() {
  try {
    co_return co_await produce(after(kKeepAliveInterval));
  } catch (const Error& error) {
    has_ended_ = true;
    co_return Frames{make_frame("error", error_frame(error)), closed_frame("error")};
  }
}

Task<std::shared_ptr<FrameSource>> open_frames(control::Services& services, const model::Session& session,
                                               std::uint64_t after_id) {
  if (!session.target.watch) {
    control::AttachedProcess process = co_await services.sessions.attach(session, after_id);
    co_return std::make_shared<ProcessFrames>(session.id, std::move(process), after_id);
  }
  std::shared_ptr<control::Visit> visit = co_await services.guests.visit(
      session.tenant, session.sandbox_id, control::Use::access, control::Visit::Kind::waiting);
  std::unique_ptr<model::FileWatch> watch = co_await visit->guest().watch(*session.target.watch);
  co_return std::make_shared<WatchFrames>(std::move(visit), std::move(watch), after_id);
}

}  // namespace paddock::api::native
