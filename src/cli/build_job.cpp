#include "cli/build_job.h"

#include "cli/output.h"
#include "cli/policy.h"
#include "control/templates.h"
#include "model/limits.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

bool has_completed(const json::value& build) { return !text_at(build, "completed_at").empty(); }

Task<> keep_showing(Context& context, const std::function<std::string()>& status) {
  for (;;) {
    co_await sys::sleep_until(after(100ms));
    context.show_status(status());
  }
}

}  // namespace

BuildTarget BuildTarget::parse(const std::string& text, const std::vector<std::string>& more_tags) {
  const std::size_t colon = text.find(':');
  BuildTarget target{sys::to_lower(text.substr(0, colon)),
                     {colon == std::string::npos ? "latest" : text.substr(colon + 1)}};
  target.tags.insert(target.tags.end(), more_tags.begin(), more_tags.end());
  control::validate_template_name(target.name);
  for (const std::string& tag : target.tags) control::validate_tag(tag);
  return target;
}

std::string template_path(const std::string& name) {
  const std::optional<model::TemplateRef> ref = model::parse_template_ref(name);
  if (ref && ref->name == name) return "/admin/api/v1/templates/" + name;
  throw Error(ErrorKind::invalid, "{} is not a template's name (`paddock template ls` lists them)",
              sys::quote(name));
}

std::string job_path(const json::value& build) {
  return template_path(text_at(build, "template_name")) + "/builds/" + text_at(build, "job_id");
}

Task<json::value> find_job(ApiClient& api, const std::string& id) {
  if (sys::is_id(id, "bld_")) return api.get("/admin/api/v1/template-builds/" + id);
  throw Error(ErrorKind::invalid, "{} is not a build's id (`paddock template builds` lists them)",
              sys::quote(id));
}

json::object resources_from(const SizeOptions& size) {
  return {{"vcpu", sys::to_json(size.cpus)},
          {"memory_mib", sys::to_json(size.memory_mib)},
          {"disk_mib", sys::to_json(size.disk_mib)}};
}

http::ClientRequest build_request(const ApiClient& api, const BuildTarget& target,
                                  const model::Recipe& recipe, const SizeOptions& size, bool force,
                                  const json::value& policy) {
  const json::object body{{"recipe", sys::to_json(recipe)},
                          {"publish_tags", sys::to_json(target.tags)},
                          {"resources", resources_from(size)},
                          {"network_policy", policy},
                          {"force", force}};
  return api.request("POST", template_path(target.name) + "/builds", body);
}

Task<std::string> BuildJob::run(http::ClientRequest request) {
  co_await sys::on_failure(submit_and_follow(std::move(request)), cancel());
  co_await require_success();
  co_return tame(text_at(build_, "template_name") + "@" + text_at(build_, "content_hash"));
}

Task<> BuildJob::print_log(json::value build) {
  build_ = std::move(build);
  log_is_result_ = true;
  co_await follow();
  co_await require_success();
}

Task<> BuildJob::submit(http::ClientRequest request) { build_ = co_await api_.send(std::move(request)); }

Task<> BuildJob::submit_and_follow(http::ClientRequest request) {
  // Not to be interrupted: without the answer there would be a build and no id to cancel it by.
  co_await sys::shield(submit(std::move(request)));
  co_await follow();
}

Task<> BuildJob::follow() {
  const ApiClient::EventHandler handle = [this](const json::value& event) { show(event); };
  co_await api_.follow(job_path(build_) + "/logs", handle);
  context_.end_progress();
  if (!has_completed(build_)) throw Error(ErrorKind::unavailable, "the server went away during the build");
}

void BuildJob::show(const json::value& event) {
  if (event.as_object().contains("job_id")) {
    build_ = event;
    const bool is_queued = text_at(build_, "state") == "queued";
    const std::string progress = is_queued ? "waiting for other builds" : text_at(build_, "progress_message");
    if (progress.empty()) context_.end_progress();
    context_.show_status(printable(progress));
    return;
  }
  const std::string level = text_at(event, "level");
  if (level == "error") return;  // The build's own error says it again.
  std::string line = text_at(event, "text");
  if (level == "output") {
    last_output_ = line;
  } else {
    line = fmt::format("[{}] {}", text_at(event, "step"), line);
  }
  context_.end_progress();
  sys::write_all(log_is_result_ ? STDOUT_FILENO : STDERR_FILENO, printable(line) + "\n", "the log");
}

Task<> BuildJob::cancel() {
  context_.end_progress();
  if (build_.is_null() || has_completed(build_)) co_return;
  try {
    build_ = co_await api_.send(api_.request("POST", job_path(build_) + ":cancel"));
    tell(fmt::format("the build {} has ended as {}", text_at(build_, "job_id"), text_at(build_, "state")));
  } catch (const Error& error) {
    tell(fmt::format("cannot cancel the build {}: {}", text_at(build_, "job_id"), error.what()));
  }
}

Task<> BuildJob::require_success() {
  const std::string state = text_at(build_, "state");
  if (state == "succeeded") co_return;
  if (state == "canceled") throw Error(ErrorKind::conflict, "the build was canceled");
  try {
    for (const model::Verdict verdict : {model::Verdict::deny, model::Verdict::error})
      co_await tell_of_build_egress(api_, text_at(build_, "job_id"), verdict);
  } catch (const Error& error) {
    tell(fmt::format("cannot tell what was blocked: {}", error.what()));
  }
  // The error ends with the last output, which is news only if the log was too full for it.
  const std::string message = text_at(build_, "error");
  const bool was_shown = message.ends_with("\n" + last_output_);
  throw Error(ErrorKind::failed_precondition, "{}",
              was_shown ? message.substr(0, message.rfind(". Its output ends with:\n")) : message);
}

Task<> with_status(Context& context, Task<> work, const std::function<std::string()>& status) {
  const std::shared_ptr<void> afterwards(nullptr, [&context](void*) { context.end_progress(); });
  co_await sys::race(std::move(work), keep_showing(context, status));
}

}  // namespace paddock::cli
