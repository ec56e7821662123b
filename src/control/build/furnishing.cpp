#include "control/build/furnishing.h"

#include <fmt/format.h>

#include "control/build/furnishing.sh.h"
#include "control/build/steps.h"
#include "model/limits.h"
#include "sys/shell.h"

namespace paddock::control {
namespace {

constexpr auto kUsualTools = std::to_array<std::string_view>({"bash", "sudo", "curl", "git", "ss", "pgrep"});
constexpr const char* kUsualUser = "user";
constexpr const char* kUncheckedWait = "sleep 20";

model::App app_of(const model::Furnishing& furnishing) {
  const auto in_login_shell = [](const std::string& command) {
    return "exec /bin/bash -l -c " + sys::shell_word(command);
  };
  return {.start = furnishing.start ? in_login_shell(*furnishing.start) : "true",
          .ready = in_login_shell(furnishing.ready.value_or(kUncheckedWait))};
}

model::Command furnishing_command(const model::Stage& stage, const char* function) {
  std::vector<std::string> argv{"/bin/sh", "-c", std::string(embedded::furnishing_sh), "furnishing",
                                function};
  argv.insert(argv.end(), kUsualTools.begin(), kUsualTools.end());
  return {.argv = std::move(argv), .cwd = "/", .user = "root", .env = stage.defaults.env};
}

Task<> require_shell(BuildMachine& machine) {
  const std::shared_ptr<model::Guest> guest = co_await machine.guest();
  model::FileRequest request{.verb = model::FileVerb::stat, .path = "/bin/sh", .user = "root"};
  try {
    co_await guest->work_on_files(std::move(request), nullptr);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    throw Error(ErrorKind::failed_precondition,
                "the image has no /bin/sh, and every command of this client needs a shell "
                "(`paddock template import` takes such an image)");
  }
}

Task<> install_furnishings(BuildMachine& machine, model::Stage& stage) {
  co_await machine.start(stage);
  co_await require_shell(machine);
  co_await machine.run(furnishing_command(stage, "furnish"));
  const std::string answer = co_await machine.ask(furnishing_command(stage, "list_missing"));
  const std::vector<std::string_view> lines = sys::split(answer, '\n');
  std::vector<std::string>& missing = stage.missing_tools.emplace();
  for (const std::string_view tool : kUsualTools) {
    if (std::ranges::count(lines, tool) > 0) missing.emplace_back(tool);
  }
  co_await machine.save_into(stage);
}

}  // namespace

void validate(const model::Furnishing& furnishing) { model::validate(std::vector{app_of(furnishing)}); }

Task<> furnish(BuildWork& work, BuildMachine& machine, model::Stage& stage) {
  const auto& from = work.request.recipe.origin.from_template;
  if (!from) stage.defaults = {.user = kUsualUser, .env = std::move(stage.defaults.env)};
  const bool is_built_in = from && model::built_in_named(model::parse_template_ref(from->base).value().name);
  if (is_built_in && stage.defaults.user == kUsualUser) stage.missing_tools.emplace();

  if (!stage.missing_tools) {
    work.begin_step(model::kOriginStep, "adding the account `user` and the usual tools");
    const std::string key = cache_key("furnishing", fmt::format("{} {} {}", sys::encode(stage),
                                                                embedded::furnishing_sh, work.size.disk_mib));
    if (std::optional<model::Stage> cached = co_await work.find_cached(key)) {
      stage = std::move(*cached);
      work.log.say(model::LogLevel::info, "cached");
    } else {
      co_await install_furnishings(machine, stage);
      co_await work.add_to_cache(key, stage);
    }
  }
  const std::vector<std::string>& missing = stage.missing_tools.value();
  if (missing.empty()) co_return;
  work.log.say(model::LogLevel::warning,
               fmt::format("the image lacks {}, which could not be installed{} (a build that skips the cache "
                           "tries again)",
                           fmt::join(missing, ", "), missing[0] == "bash" ? "; /bin/bash runs /bin/sh" : ""));
}

Task<> add_start_command(BuildWork& work, BuildMachine& machine, model::Stage& stage) {
  const model::Furnishing& furnishing = work.request.furnishing.value();
  if (!furnishing.start && !furnishing.ready) co_return;
  model::App app = app_of(furnishing);
  app.user = stage.defaults.user;
  app.workdir = stage.defaults.workdir;
  model::Step step;
  step.set_runtime.emplace().apps = {app};
  if (furnishing.start) {
    co_await take_step(work, machine, step, stage);
  } else {
    stage.apps.push_back(app);  // A check alone is of what the origin starts.
  }
  model::validate(stage.apps);
}

}  // namespace paddock::control
