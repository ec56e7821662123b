#include "guest/process_table.h"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "guest/boot.h"
#include "sys/json.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxRecords = 128;
constexpr std::size_t kRememberedStarts = 100'000;
constexpr std::size_t kMaxPageBytes = 1 * kMiB;
// Beyond retained output: the link's buffers, the agent itself, and slack for the kernel.
constexpr std::size_t kAgentOverhead = 32 * kMiB;

sys::Fd watch_children() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return sys::Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch for children"));
}

// Finished processes first, oldest first; then those that hold the most output.
bool is_more_expendable(const Process& a, const Process& b) {
  const auto rank = [](const Process& process) {
    return std::pair(process.finished_at().value_or(Deadline::max()), ~process.retained());
  };
  return rank(a) < rank(b);
}

bool answers_to(const Process& process, const std::string& name) {
  const model::ProcessInfo& info = process.info();
  return !process.failed_to_start() && (name == fmt::format("{}{}", model::kByPid, info.pid) ||
                                        (info.tag && name == fmt::format("{}{}", model::kByTag, *info.tag)));
}

}  // namespace

ProcessTable::ProcessTable(Poller& poller)
    : output_budget_(std::clamp(memory_figure("MemTotal:") / 32, 16 * kMiB, 64 * kMiB)),
      cgroups_(poller, output_budget_ + kAgentOverhead),
      sink_(poller),
      services_{poller, cgroups_, sink_, [this] { enforce_output_budget(); }},
      child_signals_(poller, watch_children(), EPOLLIN, [this] { reap(); }) {}

Account ProcessTable::account(const std::optional<std::string>& user) {
  Account account = accounts_.find(user.value_or(defaults_.user));
  account.workdir = defaults_.workdir.value_or(account.home);
  return account;
}

void ProcessTable::begin_sandbox(const std::optional<model::Defaults>& defaults) {
  if (defaults) defaults_ = *defaults;
  std::error_code for_commands_to_find;
  if (defaults && defaults->workdir) fs::create_directories(*defaults->workdir, for_commands_to_find);
  std::erase_if(processes_, [](const auto& entry) { return entry.second->finished_at().has_value(); });
  for (const auto& [id, process] : processes_) process->expect_no_reader();
}

std::optional<Duration> ProcessTable::idle_time() const {
  std::optional<Duration> shortest;
  for (const Deadline now = Clock::now(); const auto& [id, process] : processes_)
    shortest = std::min(shortest.value_or(Duration::max()), now - process->finished_at().value_or(now));
  return shortest;
}

Process& ProcessTable::find_or_start(const model::AttachRequest& request) {
  const std::size_t id_hash = std::hash<std::string>()(request.process_id);
  if (!request.start || started_.contains(id_hash) || processes_.contains(request.process_id))
    return find(request.process_id);
  const model::Command& command = *request.start;
  const Account account = this->account(command.user);
  make_room();
  auto process = std::make_shared<Process>(services_, request.process_id, command,
                                           environment_for(command, account), account);
  remember_start(id_hash);
  return *processes_.emplace(request.process_id, std::move(process)).first->second;
}

void ProcessTable::remember_start(std::size_t id_hash) {
  started_.insert(id_hash);
  start_order_.push_back(id_hash);
  if (start_order_.size() <= kRememberedStarts) return;
  started_.erase(start_order_.front());
  start_order_.pop_front();
}

Process& ProcessTable::find(const std::string& id) {
  const auto found = processes_.find(id);
  if (found != processes_.end()) return *found->second;
  Process* latest = nullptr;
  for (const auto& [own_id, process] : processes_) {
    if (answers_to(*process, id) && (latest == nullptr || process->started_at() > latest->started_at()))
      latest = process.get();
  }
  if (latest != nullptr) return *latest;
  throw Error(ErrorKind::not_found, "the sandbox has no record of process {}", sys::quote(id));
}

Process& ProcessTable::find_to_act_on(const std::string& id) {
  Process& process = find(id);
  if (process.finished_at() && process.info().id != id)
    throw Error(ErrorKind::not_found, "process {} has ended", sys::quote(id));
  return process;
}

model::ProcessPage ProcessTable::list(const model::ProcessQuery& query) const {
  model::ProcessPage page;
  std::size_t bytes = 0;
  for (auto entry = processes_.upper_bound(query.after_id); entry != processes_.end(); ++entry) {
    const Process& process = *entry->second;
    if (process.finished_at() || process.failed_to_start()) continue;
    page.more = page.processes.size() >= query.limit || bytes >= kMaxPageBytes;
    if (page.more) break;
    page.processes.push_back(process.info());
    bytes += sys::encode(process.info()).size();
  }
  return page;
}

void ProcessTable::reap() {
  signalfd_siginfo signal{};
  sys::try_read(child_signals_.fd(), {reinterpret_cast<char*>(&signal), sizeof signal});
  int status = 0;
  for (pid_t pid = ::waitpid(-1, &status, WNOHANG); pid > 0; pid = ::waitpid(-1, &status, WNOHANG)) {
    for (const auto& [id, process] : processes_) {
      if (process->info().pid == pid && !process->reaped()) process->on_reaped(status);
    }
  }
}

void ProcessTable::make_room() {
  if (processes_.size() < kMaxRecords) return;
  const auto oldest = std::ranges::min_element(
      processes_, is_more_expendable, [](const auto& entry) -> const Process& { return *entry.second; });
  if (!oldest->second->finished_at()) {
    throw Error(ErrorKind::rate_limited, "the sandbox already runs {} commands", kMaxRecords);
  }
  processes_.erase(oldest);
}

void ProcessTable::enforce_output_budget() {
  std::size_t total = 0;
  for (const auto& [id, process] : processes_) total += process->retained();
  if (total <= output_budget_) return;

  std::vector<std::reference_wrapper<Process>> holders;
  holders.reserve(processes_.size());
  for (const auto& [id, process] : processes_) holders.emplace_back(*process);
  std::ranges::sort(holders, is_more_expendable);
  for (Process& process : holders) {
    const std::size_t before = process.retained();
    process.retain_at_most(before - std::min(before, total - output_budget_));
    total -= before - process.retained();
    if (total <= output_budget_) return;
  }
}

model::Environment ProcessTable::environment_for(const model::Command& command,
                                                 const Account& account) const {
  model::Environment env = command.env;  // `insert` keeps what is there, so the first source wins.
  env.insert(env_.begin(), env_.end());
  env.insert({{"PATH", model::kUsualPath},
              {"HOME", account.home},
              {"USER", account.name},
              {"LOGNAME", account.name},
              {"SHELL", account.shell},
              {"LANG", "C.UTF-8"}});
  if (command.terminal) env.emplace("TERM", "xterm-256color");
  return env;
}

}  // namespace paddock::guest
