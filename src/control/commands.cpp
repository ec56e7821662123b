#include "control/commands.h"

#include "control/idempotency.h"
#include "model/limits.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

constexpr std::string_view kSessionPrefix = "proc_";
constexpr auto kTokenLife = 5min;
constexpr auto kSessionLife = 24h;
constexpr std::size_t kMaxStreams = 20'000;
// A client that reconnects at once can be here before the news that its old connection closed.
constexpr Duration kHandOverPatience = 250ms;

IssuedSession with_new_token(model::Session session) {
  // A token begins with its session's UUID, so no index is needed to tell whose it is.
  std::string token = "dpt_" + session.id.substr(kSessionPrefix.size()) + sys::random_hex(16);
  std::erase(token, '-');
  session.token_hash = sys::sha256_hex(token);
  session.updated_at = sys::now();
  session.token_expires_at = session.updated_at + kTokenLife;
  return {std::move(session), std::move(token)};
}

std::string session_id_in(std::string_view token) {
  return std::string(kSessionPrefix) +
         sys::format_uuid(sys::from_hex(token.substr(4, 32)).value_or(std::string(16, '\0')));
}

bool opens(std::string_view token, const std::optional<model::Session>& session) {
  return session && session->token_hash == sys::sha256_hex(token) && session->token_expires_at > sys::now();
}

}  // namespace

class Commands::Attachment final : public model::ProcessStream {
 public:
  Attachment(store::Store& store, model::Session session, std::shared_ptr<Presence> presence,
             sys::KeyedMutex::Guard exclusive, std::unique_ptr<model::ProcessStream> stream)
      : store_(store),
        session_(std::move(session)),
        presence_(std::move(presence)),
        exclusive_(std::move(exclusive)),
        stream_(std::move(stream)) {
    ++presence_->streams;
  }
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() override {
    --presence_->streams;
    if (presence_->shown_state() == model::SandboxState::running) presence_->touch(Use::command);
  }

  Task<std::optional<model::ProcessEvent>> next(Deadline deadline) override {
    std::optional<model::ProcessEvent> event = co_await stream_->next(deadline);
    if (event && session_.pending) co_await mark_started();
    co_return event;
  }

 private:
  // Until this is stored, the guest's own record of the process is what prevents a second start.
  Task<> mark_started() {
    session_.pending.reset();
    store::Changes changes;
    changes.mark_started(session_);
    try {
      co_await store_.commit(std::move(changes), store::Durability::process);
    } catch (const Error& error) {
      log::error("cannot record the start of {}: {}", session_.id, error.what());
    }
  }

  store::Store& store_;
  model::Session session_;
  std::shared_ptr<Presence> presence_;
  sys::KeyedMutex::Guard exclusive_;
  std::unique_ptr<model::ProcessStream> stream_;
};

Task<IssuedSession> Commands::create(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                     model::Command command) {
  model::validate(command);
  model::Session session;
  session.id = sys::make_id(kSessionPrefix);
  session.tenant = key.tenant;
  session.sandbox_id = sandbox_id;
  session.pending = std::move(command);
  session.created_at = sys::now();
  session.expires_at = session.created_at + kSessionLife;
  const IssuedSession issued = with_new_token(std::move(session));

  // The commit carries its own conditions, so the usual case is one trip to the store.
  const bool runs = roster_.runs(key.tenant, sandbox_id);
  std::optional<std::string> earlier;
  if (!runs) earlier = co_await earlier_result(store_, key);
  if (earlier) co_return co_await reissue(*earlier);
  const std::shared_ptr<Presence> presence = roster_.find(key.tenant, sandbox_id);
  co_await lifecycle_.admit(presence, Use::command);
  store::Changes changes;
  changes.remember(key, issued.session.id, sys::now()).add(issued.session);
  const bool added = co_await store_.try_commit(std::move(changes), store::Durability::process);
  if (added) co_return issued;

  earlier = co_await earlier_result(store_, key);
  if (earlier) co_return co_await reissue(*earlier);
  throw model::not_running(sandbox_id, model::SandboxState::deleting, std::nullopt);
}

Task<IssuedSession> Commands::reissue(const std::string& session_id) {
  std::optional<model::Session> session = co_await store_.find_session(session_id, sys::now());
  if (!session)
    throw Error(ErrorKind::conflict, "the command's session has ended").with("reason", "session_ended");
  const IssuedSession issued = with_new_token(std::move(*session));
  store::Changes changes;
  changes.put_token(issued.session);
  co_await store_.commit(std::move(changes), store::Durability::process);
  co_return issued;
}

Task<model::Session> Commands::authorize(const std::string& session_id, std::string_view token) {
  std::optional<model::Session> session = co_await store_.find_session(session_id, sys::now());
  if (!session) throw Error(ErrorKind::not_found, "there is no session {}", session_id);
  if (!opens(token, session)) {
    const std::string other_id = session_id_in(token);
    const std::optional<model::Session> other = co_await store_.find_session(other_id, sys::now());
    if (opens(token, other)) throw Error(ErrorKind::forbidden, "the attach token is for another session");
    throw Error(ErrorKind::unauthorized,
                "the attach token is unknown or has expired (repeat the command's request for a new one)");
  }
  co_return std::move(*session);
}

Task<std::unique_ptr<model::ProcessStream>> Commands::attach(const model::Session& session,
                                                             std::uint64_t after_seq) {
  if (attached_.size() >= kMaxStreams)
    throw Error(ErrorKind::rate_limited, "the server has too many open streams");
  sys::KeyedMutex::Guard exclusive;
  try {
    exclusive = co_await attached_.lock(session.id, after(kHandOverPatience));
  } catch (const Error&) {
    throw Error(ErrorKind::busy, "another client is attached to {}", session.id);
  }
  const std::shared_ptr<Presence> presence = roster_.find(session.tenant, session.sandbox_id);
  const std::shared_ptr<model::Guest> guest = co_await lifecycle_.reach(presence, Use::command);
  model::AttachRequest request{.process_id = session.id, .start = session.pending, .after_seq = after_seq};
  std::unique_ptr<model::ProcessStream> stream = co_await guest->attach(std::move(request));
  co_return std::make_unique<Attachment>(store_, session, presence, std::move(exclusive), std::move(stream));
}

Task<std::shared_ptr<model::Guest>> Commands::processes(const std::string& tenant,
                                                        const std::string& sandbox_id, Use use) {
  const std::shared_ptr<Presence> presence = roster_.find(tenant, sandbox_id);
  co_return co_await lifecycle_.reach(presence, use);
}

}  // namespace paddock::control
