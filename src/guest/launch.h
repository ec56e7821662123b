#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "guest/accounts.h"
#include "model/process.h"
#include "sys/error.h"
#include "sys/fd.h"

namespace paddock::guest {

// A child on its way to exec. It shares the agent's memory until then, which spares copying page tables.
// Unlike with vfork the agent goes on meanwhile, so a program on a hung filesystem holds up nothing else.
// Keep this object until the child has run exec or ended, which a close-on-exec pipe tells.
class Launch {
 public:
  // `env` is the complete environment.
  Launch(const model::Command& command, const model::Environment& env, Account account);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() = default;

  pid_t start(int cgroup, std::array<int, 3> stdio);
  // Valid once the child has run exec or ended.
  std::optional<Error> failure() const;

 private:
  enum class Step : std::uint8_t { none, become_user, enter_folder, execute };

  [[noreturn]] static void run_child(Launch* self);
  [[noreturn]] void give_up(Step step, long result);

  Account account_;
  std::string cwd_;
  bool cwd_required_;
  bool has_terminal_;
  std::vector<std::string> arguments_;
  std::vector<std::string> environment_;
  std::vector<std::string> candidates_;
  std::vector<char*> argv_;
  std::vector<char*> envp_;
  std::vector<char*> paths_;
  std::array<int, 3> stdio_{};
  volatile Step failed_step_ = Step::none;
  volatile int failed_errno_ = 0;
  alignas(16) std::array<char, 4096> stack_;
};

}  // namespace paddock::guest
