#pragma once

#include <map>
#include <memory>

#include "control/lifecycle.h"

namespace paddock::control {

struct IssuedSession {
  model::Session session;
  std::string token;  // Shown once; only its hash is kept.
};

// Commands, and the tokens that let a client attach to them. A command starts at its first attach, once.
// Its output and exit stay in the guest, so they outlive the client and the server.
class Commands {
 public:
  Commands(store::Store& store, Roster& roster, Lifecycle& lifecycle)
      : store_(store), roster_(roster), lifecycle_(lifecycle) {}

  // A repeat with the same key gives the same session a new token.
  Task<IssuedSession> create(const model::IdempotencyKey& key, const std::string& sandbox_id,
                             model::Command command);
  // `token` has the shape of one.
  Task<model::Session> authorize(const std::string& session_id, std::string_view token);
  // One reader at a time. It gets the output after the chunk numbered `after_seq`.
  Task<std::unique_ptr<model::ProcessStream>> attach(const model::Session& session, std::uint64_t after_seq);

  Task<std::shared_ptr<model::Guest>> processes(const std::string& tenant, const std::string& sandbox_id,
                                                Use use);

 private:
  class Attachment;

  Task<IssuedSession> reissue(const std::string& session_id);

  store::Store& store_;
  Roster& roster_;
  Lifecycle& lifecycle_;
  sys::KeyedMutex attached_;
};

}  // namespace paddock::control
