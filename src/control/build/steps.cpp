#include "control/build/steps.h"

#include <ranges>

#include <fmt/format.h>

#include "control/build/steps.sh.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr const char* kCopyFolder = "/.paddock-copy";

model::Command in_stage(const model::Stage& stage, std::vector<std::string> argv,
                        const std::optional<std::string>& user) {
  return {.argv = std::move(argv),
          .cwd = stage.defaults.workdir,
          .user = user.value_or(stage.defaults.user),
          .env = stage.defaults.env};
}

// Calls a function of steps.sh.
model::Command scripted(const model::Stage& stage, const std::optional<std::string>& user,
                        std::string function, const std::vector<std::string>& arguments) {
  std::vector<std::string> argv{"/bin/sh", "-c", std::string(embedded::steps_sh), "step",
                                std::move(function)};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return in_stage(stage, std::move(argv), user);
}

Task<std::string> home_of_user(BuildMachine& machine, const model::Stage& stage) {
  model::Command command = in_stage(stage, {"/bin/sh", "-c", "printf %s \"$HOME\""}, {});
  co_return sys::as_utf8(co_await machine.ask(std::move(command)));
}

Task<std::string> absolute_path(BuildMachine& machine, const model::Stage& stage, std::string path) {
  if (path.starts_with('/')) co_return path;
  if (stage.defaults.workdir) co_return *stage.defaults.workdir + "/" + path;
  const std::string home = co_await home_of_user(machine, stage);
  co_return home + "/" + path;
}

// `known` has the variables that a command gets beyond the stage's own.
void set_variables(const model::EnvStep& step, model::Stage& stage, model::Environment known) {
  known.emplace("PATH", model::kUsualPath);
  model::Environment before = stage.defaults.env;
  before.merge(known);
  for (const auto& [name, value] : step.vars) stage.defaults.env[name] = expand_variables(value, before);
  model::validate(stage.defaults);
}

// In a furnished build they are known, as they are to a login shell.
bool names_account_variables(const BuildWork& work, const model::Step& step) {
  const model::Environment account{{"HOME", "/"}, {"USER", "/"}};
  return work.request.furnishing && step.env && std::ranges::any_of(step.env->vars, [&](const auto& each) {
           return expand_variables(each.second, account) != expand_variables(each.second, {});
         });
}

// An image's working folder need not be in it.
Task<> make_workdir(BuildMachine& machine, const model::Stage& stage) {
  if (!stage.defaults.workdir) co_return;
  const std::shared_ptr<model::Guest> guest = co_await machine.guest();
  model::FileRequest request{
      .verb = model::FileVerb::mkdir, .path = *stage.defaults.workdir, .user = "root", .parents = true};
  co_await guest->work_on_files(std::move(request), nullptr);
}

Task<> run_step(const BuildWork& work, BuildMachine& machine, const model::Step& step, model::Stage& stage) {
  co_await make_workdir(machine, stage);
  if (step.env) {
    const std::string home = co_await home_of_user(machine, stage);
    co_return set_variables(*step.env, stage, {{"HOME", home}, {"USER", stage.defaults.user}});
  }
  model::Command command;
  model::Defaults after = stage.defaults;
  if (step.run) {
    command = in_stage(stage, {"/bin/sh", "-c", step.run->command}, step.run->user);
    if (work.request.furnishing) command.argv = {"/bin/bash", "-l", "-c", step.run->command};
  } else if (const auto& copy = step.copy) {
    co_await machine.unpack(copy->upload, kCopyFolder);
    const std::string target = co_await absolute_path(machine, stage, copy->target);
    command = scripted(
        stage, "root", "copy",
        {kCopyFolder, copy->source, target, copy->owner.value_or(after.user), copy->mode.value_or("")});
  } else if (step.workdir) {
    const std::string path = co_await absolute_path(machine, stage, step.workdir->path);
    after.workdir = fs::path(path).lexically_normal();
    command = scripted(stage, "root", "make_folder", {path, after.user});
  } else if (step.user) {
    after.user = step.user->name;
    command = scripted(stage, "root", "make_user", {after.user, step.user->sudo ? "sudo" : ""});
  } else if (step.playwright_install) {
    command = scripted(stage, "root", "install_playwright", step.playwright_install->browsers);
    after.env.merge(model::Environment{{"PLAYWRIGHT_BROWSERS_PATH", "/opt/playwright"}});
    command.env = after.env;
  } else {
    const auto& [manager, packages] = step.package_install.value();
    const bool is_system = manager == model::PackageManager::apt || manager == model::PackageManager::apk;
    command = scripted(stage, is_system ? "root" : after.user,
                       fmt::format("install_{}", sys::name_of(manager)), packages);
  }
  model::validate(after);
  co_await machine.run(std::move(command));
  stage.defaults = std::move(after);
}

// False if the step needs a guest.
bool apply_without_guest(const model::Step& step, model::Stage& stage) {
  if (step.set_runtime) {
    std::erase_if(stage.apps, std::not_fn(model::is_built_in));
    stage.apps.insert(stage.apps.begin(), step.set_runtime->apps.begin(), step.set_runtime->apps.end());
  }
  if (step.clear_runtime) stage.apps.clear();
  if (!step.env) return step.set_runtime || step.clear_runtime;
  set_variables(*step.env, stage, {});
  return true;
}

std::string step_key(const BuildWork& work, model::Step step, model::Stage stage) {
  step.force = false;
  stage.apps.clear();
  return cache_key(work.request.furnishing ? "login step" : "step",
                   fmt::format("{} {} {}", sys::encode(stage), sys::encode(step), work.size.disk_mib));
}

}  // namespace

std::string expand_variables(std::string_view text, const model::Environment& env) {
  const auto is_in_name = [](char c) { return sys::is_word({&c, 1}, "_"); };
  std::string result;
  while (!text.empty() && result.size() <= 64 * kKiB) {  // Far more than a variable may hold.
    const bool is_braced = text.starts_with("${");
    const std::string_view rest = text.substr(is_braced ? 2 : 1);
    const std::string name(rest.begin(),
                           text[0] == '$' ? std::ranges::find_if_not(rest, is_in_name) : rest.begin());
    if (name.empty() || (is_braced && !rest.substr(name.size()).starts_with('}'))) {
      if (text.starts_with("\\$")) text.remove_prefix(1);
      result += text[0];
      text.remove_prefix(1);
      continue;
    }
    if (const auto found = env.find(name); found != env.end()) result += found->second;
    text = rest.substr(name.size() + (is_braced ? 1 : 0));
  }
  return result;
}

std::string describe(const model::Step& step) {
  const auto brief = [](const std::string& text) { return sys::quote(text, 200); };
  if (step.run) return "run " + brief(step.run->command);
  if (step.copy) return fmt::format("copy {} to {}", brief(step.copy->source), brief(step.copy->target));
  if (step.env) return "env " + brief(fmt::to_string(fmt::join(step.env->vars | std::views::keys, " ")));
  if (step.workdir) return "workdir " + brief(step.workdir->path);
  if (step.user) return "user " + step.user->name;
  if (const auto& install = step.package_install) {
    return fmt::format("{} install {}", sys::name_of(install->manager),
                       brief(fmt::to_string(fmt::join(install->packages, " "))));
  }
  if (step.playwright_install) return "playwright install";
  return step.set_runtime ? "set the start commands" : "clear the start commands";
}

Task<> take_step(BuildWork& work, BuildMachine& machine, const model::Step& step, model::Stage& stage) {
  if (step.force) work.is_forced = true;
  if (!names_account_variables(work, step) && apply_without_guest(step, stage)) co_return;
  const std::string key = step_key(work, step, stage);
  if (std::optional<model::Stage> cached = co_await work.find_cached(key)) {
    cached->apps = std::move(stage.apps);
    stage = std::move(*cached);
    ++work.record.cached_steps;
    work.log.say(model::LogLevel::info, "cached");
    co_return;
  }
  co_await machine.start(stage);
  co_await run_step(work, machine, step, stage);
  co_await machine.save_into(stage);
  co_await work.add_to_cache(key, stage);
}

}  // namespace paddock::control
