#pragma once

#include "cli/client.h"
#include "cli/template_options.h"
#include "model/recipe.h"

namespace paddock::cli {

// A template, and the tags that a build moves.
struct BuildTarget {
  // From NAME[:TAG]. It throws here, and not after a long upload.
  static BuildTarget parse(const std::string& text, const std::vector<std::string>& more_tags = {});

  std::string name;
  std::vector<std::string> tags;
};

// These two throw unless the name or the id is well formed.
std::string template_path(const std::string& name);
std::string job_path(const json::value& build);
Task<json::value> find_job(ApiClient& api, const std::string& id);

json::object resources_from(const SizeOptions& size);
http::ClientRequest build_request(const ApiClient& api, const BuildTarget& target,
                                  const model::Recipe& recipe, const SizeOptions& size, bool force,
                                  const json::value& policy = {});

// One build on the server, as a user watches it.
class BuildJob {
 public:
  BuildJob(Context& context, ApiClient& api) : context_(context), api_(api) {}

  // Submits it, and shows its log on stderr. Returns NAME@DIGEST. If this is interrupted, so is the build.
  Task<std::string> run(http::ClientRequest request);
  // Prints the log of one that was submitted earlier, to its end. Throws unless it succeeds.
  Task<> print_log(json::value build);

 private:
  Task<> submit(http::ClientRequest request);
  Task<> submit_and_follow(http::ClientRequest request);
  Task<> follow();
  void show(const json::value& event);
  Task<> cancel();
  Task<> require_success();

  Context& context_;
  ApiClient& api_;
  json::value build_;
  bool log_is_result_ = false;
  std::string last_output_;
};

// Shows what `status` says, on a terminal, for as long as `work` lasts.
Task<> with_status(Context& context, Task<> work, const std::function<std::string()>& status);

}  // namespace paddock::cli
