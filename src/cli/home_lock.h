#pragma once

#include "cli/config.h"

namespace paddock::cli {

// The right to a PADDOCK_HOME's state. A server holds it, or one command that has found no server.
class HomeLock {
 public:
  enum class Holder : std::uint8_t { server, command };

  static std::optional<HomeLock> try_acquire(const Paths& paths, Holder holder);
  // Words for the command that holds it, if one does.
  static std::optional<std::string> command_holding(const Paths& paths);

 private:
  explicit HomeLock(sys::FileLock lock) : lock_(std::move(lock)) {}

  sys::FileLock lock_;
  std::optional<sys::FileLock> as_command_;  // Only ever held inside the other.
};

// Points the settings at the home's lasting keys.
void use_keys_of_home(const Paths& paths, Config& config);
// The operator's API key, which is made at the first start.
std::string operator_key(const Paths& paths);

}  // namespace paddock::cli
