#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "cli/policy.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr int kEditAttempts = 20;

std::string log_line(const json::value& entry, bool with_sandbox) {
  std::string what = text_at(entry, "host");
  if (entry.at("port").is_number()) what += ":" + json::serialize(entry.at("port"));
  if (const std::string method = text_at(entry, "method"); !method.empty()) what = method + " " + what;
  std::string why = text_at(entry, "message");
  if (entry.at("verdict") == "allow") why = "by the rule " + why;
  for (const json::value& secret : entry.at("secrets").as_array())
    why += ", with the secret " + sys::from_json<std::string>(secret);
  return fmt::format("{}Z {}{:<7} {:<4} {}  ({}){}\n", text_at(entry, "at").substr(0, 23),
                     with_sandbox ? tame(text_at(entry, "sandbox_id")) + " " : "", text_at(entry, "verdict"),
                     text_at(entry, "traffic"), tame(what + text_at(entry, "path")), tame(why),
                     entry.at("count") == 1 ? "" : " x" + json::serialize(entry.at("count")));
}

Task<> print_log(Context& context, ApiClient& api, EgressLog options) {
  const std::string path =
      fmt::format("{}/egress-log?limit=1000{}{}", options.id ? sandbox_path(*options.id) : "/v1",
                  options.denied ? "&verdict=deny" : "", options.follow ? "&wait=30s" : "");
  json::array all;
  for (std::string position = "0";;) {
    const json::value page = co_await api.get(fmt::format("{}&after={}", path, position));
    const json::array& entries = page.at("data").as_array();
    std::string text;
    for (const json::value& entry : entries) {
      if (options.json && !options.follow) {
        all.push_back(entry);
      } else {
        text += options.json ? json::serialize(entry) + "\n" : log_line(entry, !options.id);
      }
    }
    co_await context.write(STDOUT_FILENO, std::move(text));
    if (entries.size() < 1000 && !options.follow) break;
    position = json::serialize(page.at("next_after"));
  }
  if (options.json && !options.follow) print_json(all);
}

http::ClientRequest request_to_set(ApiClient& api, const std::string& id, const json::value& policy) {
  const json::object change = policy.is_null() ? json::object{{"mode", "inherit_template_default"}}
                                               : json::object{{"mode", "set"}, {"policy", policy}};
  return api.request("PATCH", sandbox_path(id), json::object{{"network_policy", change}});
}

bool is_entry_for(const json::value& entry, const std::string& rule) {
  if (entry.is_string()) return sys::equal_in_any_case(entry.get_string(), rule);
  const auto host = sys::from_json<std::string>(entry.as_object().begin()->value());
  return sys::equal_in_any_case(host, rule) || sys::equal_in_any_case(host + ":*", rule);
}

void edit(json::object& policy, const EgressEdit& options) {
  policy.emplace("tls_interception", "off");  // What a reply leaves out.
  json::object& egress = policy.at("egress").as_object();
  for (const std::string& rule : options.rules) {
    const bool is_public = rule == "*" || rule == model::kPublicProfile;
    bool found = is_public && std::exchange(egress["default_action"], "deny") == "allow";
    bool stands = false;
    for (const char* action : {"allow", "deny", "deny_unless_allowed"}) {
      if (!egress.contains(action)) continue;
      json::array& entries = egress.at(action).as_array();
      // A rule that is there already may cover more ports than the new one.
      const auto is_same = [&](const auto& entry) { return is_entry_for(entry, rule); };
      if (options.verb == action) {
        stands = std::ranges::any_of(entries, is_same);
        continue;
      }
      auto* const kept_end = std::ranges::remove_if(entries, is_same).begin();
      found = found || kept_end != entries.end();
      entries.erase(kept_end, entries.end());
    }
    if (options.verb != "remove") {
      if (!stands) egress.at(options.verb).as_array().emplace_back(rule);
    } else if (!found) {
      throw Error(ErrorKind::not_found, "the policy has no rule {} (`paddock egress show` prints it)",
                  sys::quote(rule));
    }
  }
}

// Another client may change the policy between our read and our write, and neither change may be lost.
Task<> edit_policy(ApiClient& api, EgressEdit options) {
  for (int attempt = 1;; ++attempt) {
    http::Headers headers;
    json::value policy =
        co_await api.send(api.request("GET", sandbox_path(options.id) + "/network-policy"), &headers);
    edit(policy.as_object(), options);
    http::ClientRequest request = request_to_set(api, options.id, policy);
    request.headers.add("if-match", std::string(headers.find("etag").value_or("")));
    try {
      co_await api.send(std::move(request));
      co_return;
    } catch (const Error& error) {
      if (error.detail("reason") != "policy_changed" || attempt == kEditAttempts) throw;
    }
  }
}

Task<> set_policy(ApiClient& api, EgressSet options) {
  const json::value policy = co_await policy_from(api, options.network);
  co_await api.send(request_to_set(api, options.id, policy));
}

Task<> show_policy(ApiClient& api, std::string id) {
  print_json(co_await api.get(sandbox_path(id) + "/network-policy"));
}

Task<> print_profiles(Context& context, bool as_json) {
  model::Profiles profiles;
  if (const auto server = find_server(context.paths)) {
    ApiClient api(context.loop, *server);
    const json::value answer = co_await api.get("/v1/egress-profiles");
    profiles = sys::from_json<model::Profiles>(answer.at("profiles"));
  } else {
    profiles = Config::load(context.paths).control.profiles;
  }
  if (as_json) co_return print_json(sys::to_json(profiles));
  std::vector<std::vector<std::string>> rows{{"PROFILE", "ALLOWS"}};
  for (const auto& [name, targets] : profiles) {
    for (const std::string& target : targets)
      rows.push_back({&target == targets.data() ? "@" + name : "", target});
  }
  print_table(rows);
}

}  // namespace

Task<int> execute(Context& context, EgressLog options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, print_log(context, api, options));
}

Task<int> execute(Context& context, EgressShow options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, show_policy(api, options.id));
}

Task<int> execute(Context& context, EgressEdit options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, edit_policy(api, options));
}

Task<int> execute(Context& context, EgressSet options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, set_policy(api, options));
}

Task<int> execute(Context& context, EgressProfiles options) {
  return interruptibly(context, print_profiles(context, options.json));
}

}  // namespace paddock::cli
