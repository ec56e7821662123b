#include "control/sessions.h"

#include "control/idempotency.h"
#include "model/limits.h"
#include "store/sessions.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

constexpr auto kTokenLife = 5min;
constexpr auto kSessionLife = 24h;
constexpr std::size_t kMaxStrangersPerAddress = 64;
constexpr Duration kRevocationCheckInterval = 2s;
// A client that reconnects at once can be here before the news that its old connection closed.
constexpr Duration kHandOverPatience = 250ms;

IssuedSession with_new_token(model::Session session) {
  // A token begins with its session's UUID, so no index is needed to tell whose it is.
  std::string token = "dpt_" + session.id.substr(session.id.find('_') + 1) + sys::random_hex(16);
  std::erase(token, '-');
  session.token_hash = sys::sha256_hex(token);
  session.updated_at = sys::now();
  session.token_expires_at = session.updated_at + kTokenLife;
  return {std::move(session), std::move(token)};
}

std::string_view prefix_of(model::SessionKind kind) {
  return model::kSessionPrefixes.at(static_cast<std::size_t>(kind));
}

}  // namespace

class Sessions::Attachment final : public model::ProcessStream {
 public:
  Attachment(store::Store& store, model::Session session, sys::KeyedMutex::Guard exclusive,
             std::unique_ptr<model::ProcessStream> stream)
      : store_(store),
        session_(std::move(session)),
        exclusive_(std::move(exclusive)),
        stream_(std::move(stream)) {}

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
    store::mark_started(changes, session_);
    try {
      co_await store_.commit(std::move(changes), store::Durability::process);
    } catch (const Error& error) {
      log::error("cannot record the start of {}: {}", session_.id, error.what());
    }
  }

  store::Store& store_;
  model::Session session_;
  sys::KeyedMutex::Guard exclusive_;
  std::unique_ptr<model::ProcessStream> stream_;
};

Task<IssuedSession> Sessions::create(const model::IdempotencyKey& key, const std::string& sandbox_id,
                                     model::SessionTarget target, std::optional<model::Command> command) {
  if (command) model::validate(*command);
  target.has_terminal = command && command->terminal;
  const Use use = command ? Use::command : Use::access;
  model::Session session{.id = sys::make_id(prefix_of(target.kind)),
                         .tenant = key.tenant,
                         .sandbox_id = sandbox_id,
                         .pending = std::move(command),
                         .created_at = sys::now(),
                         .expires_at = sys::now() + kSessionLife,
                         .target = target};
  const IssuedSession issued = with_new_token(std::move(session));

  // The commit carries its own conditions, so the usual case is one trip to the store.
  const bool runs = commons_.roster.runs(key.tenant, sandbox_id);
  std::optional<std::string> earlier;
  if (!runs) earlier = co_await earlier_result(commons_.store, key);
  if (earlier) co_return co_await reissue(*earlier, target.key_id);
  const std::shared_ptr<Presence> presence = commons_.roster.find(key.tenant, sandbox_id);
  co_await lifecycle_.admit(presence, use);

  store::Changes changes;
  store::add_session(changes.remember(key, issued.session.id, sys::now()), issued.session);
  const bool added = co_await commons_.store.try_commit(std::move(changes), store::Durability::process);
  if (added) co_return issued;
  earlier = co_await earlier_result(commons_.store, key);
  if (earlier) co_return co_await reissue(*earlier, target.key_id);
  throw model::not_running(sandbox_id, model::SandboxState::deleting, std::nullopt);
}

Task<IssuedSession> Sessions::reissue(const std::string& session_id, const std::string& key_id) {
  std::optional<model::Session> session =
      co_await store::find_session(commons_.store, session_id, sys::now());
  if (!session || session->is_revoked)
    throw Error(ErrorKind::conflict, "the session has ended").with("reason", "session_ended");
  session->target.key_id = key_id;
  const IssuedSession issued = with_new_token(std::move(*session));
  store::Changes changes;
  store::put_token(changes, issued.session);
  co_await commons_.store.commit(std::move(changes), store::Durability::process);
  co_return issued;
}

Task<model::Session> Sessions::get(const std::string& tenant, const std::string& sandbox_id,
                                   const std::string& id) {
  std::optional<model::Session> session = co_await store::find_session(commons_.store, id, sys::now());
  if (!session || session->tenant != tenant || session->sandbox_id != sandbox_id)
    throw Error(ErrorKind::not_found, "there is no session {}", id);
  co_return std::move(*session);
}

Task<Page<model::Session>> Sessions::list(const std::string& tenant, const std::string& sandbox_id,
                                          std::optional<model::SessionKind> kind, store::Position after,
                                          std::size_t limit) {
  commons_.roster.find(tenant, sandbox_id);
  const std::string prefix(kind ? prefix_of(*kind) : "");
  Page<model::Session> page;
  page.records = co_await store::list_sessions(commons_.store, sandbox_id, prefix, after,
                                               static_cast<std::int64_t>(limit) + 1);
  page.more = page.records.size() > limit;
  if (page.more) page.records.pop_back();
  co_return page;
}

Task<model::Session> Sessions::revoke(const std::string& tenant, const std::string& sandbox_id,
                                      const std::string& id) {
  model::Session session = co_await get(tenant, sandbox_id, id);
  if (std::exchange(session.is_revoked, true)) co_return session;
  session.updated_at = sys::now();
  store::Changes changes;
  store::mark_revoked(changes, session);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  // Longer than a stream that was authorized just before can take to open.
  while (!revocations_.empty() && revocations_.front().first + 15min < Clock::now()) {
    revoked_.erase(revocations_.front().second);
    revocations_.pop_front();
  }
  revoked_.insert(id);
  revocations_.emplace_back(Clock::now(), id);
  co_return session;
}

Task<> Sessions::wait_until_revoked(const model::Session& session) {
  while (!revoked_.contains(session.id) && !keys_.is_revoked(session.target.key_id))
    co_await sys::sleep_until(after(kRevocationCheckInterval));
}

std::shared_ptr<void> Sessions::admit_stranger(const std::string& client_address) {
  const auto entry = strangers_.try_emplace(client_address).first;
  if (entry->second >= kMaxStrangersPerAddress) return nullptr;
  ++entry->second;
  return {this, [this, entry](void*) {
            if (--entry->second == 0) strangers_.erase(entry);
          }};
}

bool Sessions::opens(std::string_view token, const std::optional<model::Session>& session) const {
  return session && !session->is_revoked && session->token_hash == sys::sha256_hex(token) &&
         session->token_expires_at > sys::now() && !keys_.is_revoked(session->target.key_id);
}

Task<model::Session> Sessions::authorize(const std::string& session_id, std::string_view token) {
  std::optional<model::Session> session =
      co_await store::find_session(commons_.store, session_id, sys::now());
  if (!session) throw Error(ErrorKind::not_found, "there is no session {}", session_id);
  if (opens(token, session)) co_return std::move(*session);
  const std::string uuid = sys::format_uuid(sys::from_hex(token.substr(4, 32)).value());
  for (const std::string_view prefix : model::kSessionPrefixes) {
    const std::string other_id = std::string(prefix) + uuid;
    const std::optional<model::Session> other =
        co_await store::find_session(commons_.store, other_id, sys::now());
    if (opens(token, other)) throw Error(ErrorKind::forbidden, "the attach token is for another session");
  }
  throw Error(ErrorKind::unauthorized,
              "the attach token is unknown, revoked or expired (repeat the session's request for a new one)");
}

Task<AttachedProcess> Sessions::attach(const model::Session& session, std::uint64_t after_seq) {
  sys::KeyedMutex::Guard exclusive;
  try {
    exclusive = co_await attached_.lock(session.id, after(kHandOverPatience));
  } catch (const Error&) {
    throw Error(ErrorKind::busy, "another client is attached to {}", session.id);
  }
  std::shared_ptr<Visit> visit =
      co_await guests_.visit(session.tenant, session.sandbox_id, Use::command, Visit::Kind::working);
  model::AttachRequest request{.process_id = session.id, .start = session.pending, .after_seq = after_seq};
  std::unique_ptr<model::ProcessStream> stream = co_await visit->guest().attach(std::move(request));
  co_return AttachedProcess{
      std::move(visit),
      std::make_unique<Attachment>(commons_.store, session, std::move(exclusive), std::move(stream))};
}

}  // namespace paddock::control
