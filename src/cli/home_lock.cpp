#include "cli/home_lock.h"

#include "control/keys.h"

namespace paddock::cli {
namespace {

fs::path command_lock_file(const Paths& paths) { return paths.home / "command.lock"; }

}  // namespace

std::optional<HomeLock> HomeLock::try_acquire(const Paths& paths, Holder holder) {
  std::optional<sys::FileLock> lock = sys::FileLock::try_acquire(paths.lock_file());
  if (!lock) return std::nullopt;
  HomeLock held(std::move(*lock));
  fs::remove(paths.url_file());
  if (holder == Holder::server) return held;
  sys::write_file(command_lock_file(paths), std::to_string(::getpid()));
  held.as_command_ = sys::FileLock::try_acquire(command_lock_file(paths));
  if (!held.as_command_) return std::nullopt;  // A killed command's locks end in any order.
  return held;
}

std::optional<std::string> HomeLock::command_holding(const Paths& paths) {
  if (!sys::FileLock::is_held(command_lock_file(paths))) return std::nullopt;
  return fmt::format("a paddock command (process {}) is using {} without a server",
                     sys::read_file(command_lock_file(paths)), paths.home.native());
}

void use_keys_of_home(const Paths& paths, Config& config) {
  config.node.authority_file = paths.authority_file();
  config.node.snapshots_key_file = paths.snapshots_key_file();
  config.control.secrets_key_file = paths.secrets_key_file();
}

std::string operator_key(const Paths& paths) {
  if (!fs::exists(paths.key_file())) sys::replace_file(paths.key_file(), control::Keys::generate() + "\n");
  return read_key_file(paths.key_file());
}

}  // namespace paddock::cli
