#include "node/apps.h"

#include "model/template.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

constexpr Duration kAppCallPatience = 2min;
constexpr Duration kReadyInterval = 200ms;
// For an app with no check of its own: long enough to show that it does not fail at once.
constexpr Duration kUncheckedStart = 2s;
constexpr std::size_t kAppOutputShown = 2048;

// $0 is the app's files' stem, and $1 its command. The status is in memory, so a boot clears it.
constexpr const char* kLaunchScript =
    R"((/bin/sh -c "$1"; echo $? >"/dev/shm/$0.exit") >"/tmp/$0.log" 2>&1 </dev/null &)";
constexpr const char* kStatusScript = R"(read -r status <"/dev/shm/$0.exit" || status=0; exit "$status")";
constexpr const char* kOutputScript = R"(tail -c 2048 "/tmp/$0.log")";

struct AppAnswer {
  int exit_code = 0;
  std::string output;
};

Task<AppAnswer> run_for_app(model::Guest& guest, const model::App& app, std::size_t index, std::string script,
                            Deadline deadline) {
  // A built-in one's log is root's, and is on the disk of every template that is made from its own.
  const std::string stem =
      model::is_built_in(app) ? "paddock-service" : fmt::format("paddock-app-{}", index + 1);
  model::Command command{.argv = {"/bin/sh", "-c", std::move(script), stem, app.start},
                         .cwd = app.workdir,
                         .user = app.user,
                         .timeout_ms = std::max<Duration>(deadline - Clock::now(), 1s) / 1ms};
  AppAnswer answer;
  std::function<void(std::string_view)> keep_end = [&answer](std::string_view bytes) {
    answer.output += bytes;
    answer.output.erase(0, answer.output.size() - std::min(answer.output.size(), kAppOutputShown));
  };
  const model::ProcessExit exit =
      co_await model::run_to_end(guest, std::move(command), deadline + kAppCallPatience, std::move(keep_end));
  answer.exit_code = exit.exit_code;
  co_return answer;
}

// Empty once it is ready.
Task<std::string> problem_of_app(model::Guest& guest, const model::App& app, std::size_t index) {
  const Deadline deadline = after(app.ready ? app.ready_timeout_seconds * 1s : kUncheckedStart);
  for (;; co_await sys::sleep_until(after(kReadyInterval))) {
    AppAnswer check{.exit_code = Clock::now() < deadline ? 1 : 0};
    if (app.ready) check = co_await run_for_app(guest, app, index, *app.ready, deadline);
    const AppAnswer status = co_await run_for_app(guest, app, index, kStatusScript, after(kAppCallPatience));
    if (status.exit_code != 0) co_return fmt::format("exited with code {}", status.exit_code);
    if (check.exit_code == 0) co_return "";
    if (app.ready && Clock::now() >= deadline) {
      co_return fmt::format("was not ready in {} s ({} exits with code {}, and writes {})",
                            app.ready_timeout_seconds, sys::quote(*app.ready), check.exit_code,
                            sys::quote(sys::trim(check.output)));
    }
  }
}

}  // namespace

Task<> launch_apps(model::Guest& guest, std::vector<model::App> apps) {
  for (std::size_t index = 0; index < apps.size(); ++index)
    co_await run_for_app(guest, apps[index], index, kLaunchScript, after(kAppCallPatience));
}

Task<> wait_for_apps(model::Guest& guest, std::vector<model::App> apps, const model::Report& report) {
  for (std::size_t index = 0; index < apps.size(); ++index) {
    const model::App& app = apps[index];
    report(fmt::format("waiting for {} to be ready", sys::quote(app.start, 80)));
    const std::string problem = co_await problem_of_app(guest, app, index);
    if (problem.empty()) continue;
    const AppAnswer log = co_await run_for_app(guest, app, index, kOutputScript, after(kAppCallPatience));
    throw Error(ErrorKind::failed_precondition, "the start command {} {}; its output ends with {}",
                sys::quote(app.start), problem, sys::quote(sys::trim(log.output), kAppOutputShown));
  }
}

}  // namespace paddock::node
