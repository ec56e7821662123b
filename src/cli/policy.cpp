#include "cli/policy.h"

#include <set>

#include "cli/context.h"
#include "cli/output.h"
#include "model/limits.h"
#include "model/network_rules.h"
#include "model/target.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr std::size_t kMostDenialsTold = 10;
// No request carries this one. It signs them.
constexpr std::string_view kAwsSecretVariable = "AWS_SECRET_ACCESS_KEY";

std::string own_value(const std::string& variable) {
  const auto value = environment_variable(variable.c_str());
  if (!value)
    throw Error(ErrorKind::invalid, "--secret: you have no variable {} to take the value from", variable);
  try {
    return model::clean_secret_value(*value);
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "--secret {}: {}", variable, error.what());
  }
}

std::string own_aws_key() {
  const auto token = environment_variable("AWS_SESSION_TOKEN");
  return fmt::format("{}:{}{}", own_value("AWS_ACCESS_KEY_ID"), own_value(std::string(kAwsSecretVariable)),
                     token ? ":" + *token : "");
}

json::array& list_in(json::object& object, std::string_view key) {
  if (object[key].is_null()) object[key].emplace_array();
  if (!object[key].is_array()) sys::throw_wrong_shape(key, "an array");
  return object[key].get_array();
}

// VAR@DESTINATION, VAR=NAME[@DESTINATION], or VAR for the stored secret of the same name.
Task<> add_secret(ApiClient& api, const std::string& flag, json::array& credentials, json::array& allowed) {
  const std::size_t at = std::min(flag.find('@'), flag.size());
  const std::size_t equals = std::min(flag.find('='), at);
  const std::string variable = flag.substr(0, equals);
  // It is not shown, as a value may have been put there by mistake.
  if (!model::is_variable_name(variable))
    throw Error(ErrorKind::invalid, "--secret takes VAR@HOST, or VAR=NAME for a stored secret");
  json::object credential;
  if (variable == kAwsSecretVariable) {
    credential["aws_sigv4"] = true;
  } else {
    credential["env"] = variable;
  }
  if (at < flag.size()) allowed.push_back(credential["to"] = flag.substr(at + 1));
  if (at < flag.size() && equals == at) {
    credential["value"] = variable == kAwsSecretVariable ? own_aws_key() : own_value(variable);
  } else {
    const std::string name = equals < at ? flag.substr(equals + 1, at - equals - 1) : variable;
    json::value stored;
    try {
      stored = co_await api.get(secret_path(name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid && error.detail("code") != "not_found") throw;
      throw Error(
          ErrorKind::invalid,
          "--secret {0}: no stored secret has that name (see `paddock secret ls`; to use your own variable, "
          "write --secret {0}@HOST)",
          variable);
    }
    credential["secret"] = name;
    const json::array& destinations = stored.at("destinations").as_array();
    if (at == flag.size()) allowed.insert(allowed.end(), destinations.begin(), destinations.end());
  }
  credentials.push_back(std::move(credential));
}

json::object read_policy_file(const std::string& path) {
  const std::string text = sys::read_file(path);
  try {
    const json::value document = sys::parse_json(sys::without_byte_order_mark(text));
    const json::value* egress = document.is_object() ? document.get_object().if_contains("egress") : nullptr;
    if (egress == nullptr || !egress->is_object()) sys::throw_wrong_shape("egress", "an object");
    return document.get_object();
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "{}: {}", path, error.what());
  }
}

std::string flag_for(const json::value& denial) {
  const std::string rule = text_at(denial, "allow");
  if (rule.empty()) return "";
  std::string advice = "--allow " + shell_word(tame(rule));
  for (const auto& [name, targets] : model::built_in_profiles()) {
    const auto is_host = [&](const std::string& target) {
      const model::Target parsed = model::Target::parse(target);
      return parsed.host.name == rule && parsed.path.empty();
    };
    if (std::ranges::any_of(targets, is_host))
      advice = fmt::format("--allow @{} (read-only), or {}", name, advice);
  }
  return advice;
}

void tell_of_entries(const json::array& entries, model::Verdict verdict) {
  std::set<std::string> told;
  for (const json::value& entry : entries) {
    const std::string flag = flag_for(entry);
    const std::string line =
        fmt::format("{} {}: {}{}", verdict == model::Verdict::deny ? "blocked" : "could not reach",
                    tame(text_at(entry, "host")), tame(text_at(entry, "message")),
                    flag.empty() ? "" : "; to allow it, add " + flag);
    if (told.insert(line).second && told.size() <= kMostDenialsTold) tell(line);
  }
  if (told.size() > kMostDenialsTold)
    tell(fmt::format("and at least {} more", told.size() - kMostDenialsTold));
}

}  // namespace

Task<json::value> policy_from(ApiClient& api, const NetworkOptions& options) {
  if (options.allow.empty() && options.deny.empty() && options.secrets.empty() && !options.policy_file)
    co_return nullptr;
  json::object document{{"egress", json::object{{"default_action", "deny"}}}};
  if (options.policy_file) document = read_policy_file(*options.policy_file);
  json::array& credentials = list_in(document, "credentials");
  json::object& egress = document["egress"].as_object();
  for (const std::string& rule : options.deny) list_in(egress, "deny").emplace_back(rule);
  json::array& allowed = list_in(egress, "allow");
  for (const std::string& rule : options.allow) allowed.emplace_back(rule);
  for (const std::string& flag : options.secrets) co_await add_secret(api, flag, credentials, allowed);
  co_return document;
}

Task<> tell_of_egress(ApiClient& api, std::string sandbox_id, model::Verdict verdict) {
  const json::value page = co_await api.get(
      fmt::format("{}/egress-log?verdict={}&limit=1000", sandbox_path(sandbox_id), sys::name_of(verdict)));
  tell_of_entries(page.at("data").as_array(), verdict);
}

Task<> tell_of_build_egress(ApiClient& api, std::string build_id, model::Verdict verdict) {
  json::array entries;
  for (std::int64_t last = 0; entries.size() < 1000;) {
    const json::value page =
        co_await api.get(fmt::format("/v1/egress-log?sandbox_id={}&verdict={}&limit=1000&after={}", build_id,
                                     sys::name_of(verdict), last));
    if (page.at("data").as_array().empty()) break;
    for (const json::value& entry : page.at("data").as_array()) {
      if (text_at(entry, "sandbox_id") == build_id) entries.push_back(entry);
    }
    last = sys::from_json<std::int64_t>(page.at("next_after"));
  }
  tell_of_entries(entries, verdict);
}

}  // namespace paddock::cli
