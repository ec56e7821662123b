#pragma once

#include <set>

#include "control/guests.h"
#include "control/keys.h"
#include "control/sandboxes.h"

namespace paddock::control {

struct IssuedSession {
  model::Session session;
  std::string token;  // Shown once; only its hash is kept.
};

struct AttachedProcess {
  std::shared_ptr<Visit> visit;
  std::unique_ptr<model::ProcessStream> events;
};

// Commands, watches and ports, with the tokens that let a client attach to them. A command starts at its
// first attach, once. Its output and exit stay in the guest, so they outlive the client and the server.
class Sessions {
 public:
  Sessions(Commons& commons, const Keys& keys, Lifecycle& lifecycle, Guests& guests)
      : commons_(commons), keys_(keys), lifecycle_(lifecycle), guests_(guests) {}

  // A repeat with the same key gives the same session a new token.
  Task<IssuedSession> create(const model::IdempotencyKey& key, const std::string& sandbox_id,
                             model::SessionTarget target, std::optional<model::Command> command);
  Task<model::Session> get(const std::string& tenant, const std::string& sandbox_id, const std::string& id);
  Task<Page<model::Session>> list(const std::string& tenant, const std::string& sandbox_id,
                                  std::optional<model::SessionKind> kind, store::Position after,
                                  std::size_t limit);
  Task<model::Session> revoke(const std::string& tenant, const std::string& sandbox_id,
                              const std::string& id);

  // Held by a socket whose token has yet to come. Null if its address has too many of those.
  std::shared_ptr<void> admit_stranger(const std::string& client_address);
  // `token` has the shape of one.
  Task<model::Session> authorize(const std::string& session_id, std::string_view token);
  // Returns soon after the session, or the key that made it, has been revoked.
  Task<> wait_until_revoked(const model::Session& session);

  // One reader at a time. It gets the output after the chunk numbered `after_seq`.
  Task<AttachedProcess> attach(const model::Session& session, std::uint64_t after_seq);

 private:
  class Attachment;

  Task<IssuedSession> reissue(const std::string& session_id, const std::string& key_id);
  bool opens(std::string_view token, const std::optional<model::Session>& session) const;

  Commons& commons_;
  const Keys& keys_;
  Lifecycle& lifecycle_;
  Guests& guests_;
  sys::KeyedMutex attached_;
  std::map<std::string, std::size_t> strangers_;  // By address.
  std::set<std::string> revoked_;                 // Lately, for the streams that are open.
  std::deque<std::pair<Deadline, std::string>> revocations_;
};

}  // namespace paddock::control
