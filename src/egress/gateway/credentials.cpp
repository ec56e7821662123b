#include "egress/gateway/credentials.h"

#include <array>
#include <set>

#include <boost/algorithm/string/replace.hpp>

#include "model/network_rules.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

// Narrower, as these get a request refused.
bool names_an_account(std::string_view name) {
  constexpr std::array kEndings{"api-key",    "apikey",       "api_key",      "api-token",
                                "auth-token", "access-token", "private-token"};
  return name == "authorization" ||
         std::ranges::any_of(kEndings, [name](const char* end) { return name.ends_with(end); });
}

bool substitute(std::string& text, const std::string& placeholder, const std::string& value) {
  if (text.find(placeholder) != std::string::npos) {
    boost::replace_first(text, placeholder, value);
    return true;
  }
  constexpr std::string_view kBasic = "basic ";
  if (!sys::equal_in_any_case(std::string_view(text).substr(0, kBasic.size()), kBasic)) return false;
  std::string login =
      sys::decode_base64(sys::trim(std::string_view(text).substr(kBasic.size()))).value_or("");
  if (login.find(placeholder) == std::string::npos) return false;
  boost::replace_first(login, placeholder, value);
  text.resize(kBasic.size());
  sys::append_base64(text, login);
  return true;
}

// Returns the names of the headers that it changed.
std::vector<std::string> substitute_all(http::Headers& headers, const std::string& placeholder,
                                        const std::string& value) {
  std::vector<std::string> changed;
  for (auto& [field, text] : headers) {
    std::string name = sys::to_lower(field);
    if (model::may_carry_secret(name) && substitute(text, placeholder, value))
      changed.push_back(std::move(name));
  }
  return changed;
}

// With a key of its own, a guest could put what it has read into an account of its own on the same host.
std::optional<Denial> object_to_other_credentials(const http::Headers& headers,
                                                  const std::set<std::string>& ours, bool allowed) {
  std::set<std::string> seen;
  for (const auto& [field, value] : headers) {
    const std::string name = sys::to_lower(field);
    if (ours.contains(name) ? !seen.insert(name).second : names_an_account(name) && !allowed) {
      return Denial{
          model::Reason::credential,
          fmt::format("this host has a credential of the sandbox's, and the header {} holds another", name)};
    }
  }
  return std::nullopt;
}

const std::string& aws_placeholder() {
  static const std::string kPlaceholder = model::placeholder_for("AWS_ACCESS_KEY_ID");
  return kPlaceholder;
}

}  // namespace

void remove_credentials(http::Headers& fields) {
  for (const auto& [name, value] : http::Headers(fields)) {
    if (names_an_account(sys::to_lower(name))) fields.remove(name);
  }
}

Credentials::Credentials(const model::NetworkPolicy& policy, const std::string& sandbox_id,
                         const Secrets& secrets)
    : header_rules_(policy, sandbox_id, secrets),
      secrets_(&secrets),
      has_own_proxy_(policy.proxy.has_value()) {
  for (const model::Credential& credential : policy.credentials) {
    bindings_.push_back({credential,
                         credential.to ? std::optional(model::Target::parse(*credential.to)) : std::nullopt,
                         credential.env ? model::placeholder_for(*credential.env) : ""});
  }
}

template <class Covers>
std::vector<Credentials::Match> Credentials::matching(Covers covers) const {
  std::vector<Match> matches;
  for (const Binding& binding : bindings_) {
    if (binding.to && !covers(*binding.to)) continue;
    const auto secret = secrets_->find(binding.credential.secret);
    if (secret == secrets_->end() || (!binding.to && secret->second.destinations.empty())) continue;
    if (secret->second.may_go(covers)) matches.emplace_back(&binding, &secret->second);
  }
  return matches;
}

std::vector<Credentials::Match> Credentials::matching_request(const Destination& destination, bool secure,
                                                              const RequestFacts& facts) const {
  if (!secure && has_own_proxy_) return {};  // Whoever chose that proxy would read them.
  return matching(
      [&](const model::Target& target) { return covers_use(target, destination, secure, facts); });
}

bool Credentials::concern(const Destination& destination) const {
  return header_rules_.concern(destination) ||
         !matching([&](const model::Target& target) { return covers_endpoint(target, destination); }).empty();
}

Needles Credentials::needles_for(const Destination& destination) const {
  Needles needles;
  for (const auto& [binding, secret] :
       matching([&](const model::Target& target) { return covers_host(target.host, destination); }))
    secret->add_to(needles);
  header_rules_.add_needles(destination, needles);
  return needles;
}

bool Credentials::uses(const std::string& secret_id) const {
  return header_rules_.uses(secret_id) || std::ranges::any_of(bindings_, [&](const Binding& binding) {
           return binding.credential.secret == secret_id;
         });
}

bool Credentials::need_body(const http::Head& request, const Destination& destination, bool secure,
                            const RequestFacts& facts) const {
  return sigv4_key_id(request) == aws_placeholder() && !request.headers.find("x-amz-content-sha256") &&
         std::ranges::any_of(matching_request(destination, secure, facts),
                             [](const Match& match) { return match.first->credential.aws_sigv4; });
}

Credentials::Outcome Credentials::apply(http::Head& request, std::string_view body,
                                        const Destination& destination, bool secure,
                                        const RequestFacts& facts) const {
  const std::vector<Match> matches = matching_request(destination, secure, facts);
  Outcome outcome;
  std::set<std::string> ours;
  bool others_allowed = matches.empty();
  for (const auto& [binding, secret] : matches) {
    const model::Credential& credential = binding->credential;
    others_allowed = others_allowed || credential.allow_other_credentials;
    std::vector<std::string> changed;
    if (credential.aws_sigv4) {
      if (sigv4_key_id(request) != aws_placeholder()) continue;
      const std::string problem = secret->aws_key
                                      ? sign_again(request, body, *secret->aws_key, sys::now())
                                      : "the secret is not an AWS key, as ID:SECRET or ID:SECRET:TOKEN";
      if (!problem.empty()) return {.denial = Denial{model::Reason::credential, problem}};
      changed = {"authorization"};
    } else if (!credential.header) {
      changed = substitute_all(request.headers, binding->placeholder, secret->value);
    } else if (std::string name = sys::to_lower(*credential.header);
               !ours.contains(name)) {  // The first wins.
      request.headers.set(*credential.header,
                          boost::replace_first_copy(credential.format, "{}", secret->value));
      changed = {std::move(name)};
    }
    ours.insert(changed.begin(), changed.end());
    if (!changed.empty()) outcome.secrets.push_back(credential.secret);
  }
  outcome.denial = object_to_other_credentials(request.headers, ours, others_allowed);
  if (!outcome.denial && !header_rules_.apply(request.headers, destination, secure, facts, outcome.secrets))
    outcome.denial = Denial{model::Reason::credential, "the headers that the policy sets are too large"};
  return outcome;
}

bool Credentials::still_give(const std::vector<std::string>& secret_ids, const Destination& destination,
                             bool secure, const RequestFacts& facts) const {
  std::vector<std::string> given = header_rules_.offers(destination, secure, facts);
  for (const auto& [binding, secret] : matching_request(destination, secure, facts))
    given.push_back(binding->credential.secret);
  return std::ranges::all_of(
      secret_ids, [&](const std::string& id) { return std::ranges::find(given, id) != given.end(); });
}

}  // namespace paddock::egress
