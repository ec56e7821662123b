#pragma once

#include "control/keys.h"
#include "control/roster.h"
#include "sys/semaphore.h"

namespace paddock::control {

// Tokens that open one sandbox. Each follows from the sandbox and an API key, and ends with either.
class SandboxTokens {
 public:
  enum class Scope : std::uint8_t { control, traffic };  // Commands and files, or only its ports.

  struct Holder {
    std::shared_ptr<Presence> presence;
    Caller caller;
  };

  SandboxTokens(const Roster& roster, const Keys& keys, const std::string& signing_secret)
      : roster_(roster), keys_(keys), signing_secret_(signing_secret) {}

  std::string token_for(Scope scope, const std::string& sandbox_id, const std::string& key_id) const;
  // Empty unless it is good.
  std::optional<Caller> caller_with(Scope scope, const std::string& sandbox_id, std::string_view token) const;

  // For a client that only proves that it knows a control token. Of the sandbox's `token_holders`.
  using Proof = std::function<bool(const std::string& token)>;
  std::optional<Caller> caller_proving(const Presence& presence, const Proof& proof) const;
  // The same if it does not even name the sandbox. It tries all that run or can be woken.
  Task<std::optional<Holder>> search(const Proof& proof);

 private:
  const Roster& roster_;
  const Keys& keys_;
  const std::string& signing_secret_;
  sys::Semaphore searches_{1};  // Anybody can ask for one, so together they get only a share of the loop.
};

}  // namespace paddock::control
