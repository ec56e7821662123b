// The gateway's other parsers: first bytes, DNS, names, rules, policies, signatures and its file of names.

#include "api/native/network_policy.h"
#include "egress/gateway/credentials.h"
#include "egress/gateway/dns_message.h"
#include "egress/gateway/request.h"
#include "egress/gateway/sigv4.h"
#include "egress/gateway/stand_ins.h"
#include "http/relay/opening.h"
#include "model/network_rules.h"
#include "sys/text.h"

namespace paddock {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

std::string sized(std::string_view data, int width) {
  std::string field;
  while (width-- > 0) field.push_back(static_cast<char>(data.size() >> (8 * width)));
  return field.append(data);
}

void fuzz_opening(std::string_view bytes) {
  const std::string before_extensions =
      "\3\3" + std::string(32, 'r') + sized("", 1) + sized("ab", 2) + sized("c", 1);
  const std::string hello = "\x16\3\1" + sized("\1" + sized(before_extensions + sized(bytes, 2), 3), 2);
  require(http::Opening::of(hello).kind != http::Opening::Kind::incomplete);
  // A verdict on TLS is never taken back, however the bytes arrive.
  const http::Opening early = http::Opening::of(bytes.substr(0, bytes.size() / 2));
  const http::Opening late = http::Opening::of(bytes);
  require(early.kind != http::Opening::Kind::tls ||
          (late.kind == early.kind && late.server_name == early.server_name));
}

void fuzz_dns(std::string_view bytes) {
  const auto query = egress::DnsQuery::parse(bytes);
  if (!query) return;
  require(query->no_such_name(bytes).size() <= 512);
  if (!query->is_plain()) return;
  query->reply_with(sys::IpAddress::from_v4(1));
  require(query->reply_from(bytes, query->room()).size() <= query->room());
}

void fuzz_request(std::string_view bytes) {
  if (const auto name = model::parse_host_name(bytes))
    require(model::parse_host_name(*name) == name && !sys::IpAddress::parse(*name));
  egress::RequestHost::parse(bytes);
  http::Head head{.method = "GET", .authority = "a", .target = "/" + std::string(bytes)};
  const egress::RequestFacts facts = egress::facts_of(head);
  require(!facts.path ||
          (facts.path->find("/../") == std::string::npos && facts.path->find('%') == std::string::npos));
  head.headers.add("Authorization", "AWS4-HMAC-SHA256 Credential=k/d/r/s/x, " + std::string(bytes));
  egress::sign_again(head, "", egress::AwsKey::parse(bytes).value_or(egress::AwsKey{}), Time());
  egress::StandIns().load(fmt::format("{:<319}\n{:<320}", "paddock-names 1", bytes));
}

// What the API accepts, the gateway must be able to read, and the API to show and accept again.
void fuzz_policy(const json::value& document) {
  const model::Profiles profiles = model::built_in_profiles();
  model::NetworkPolicy policy;
  try {
    policy = api::native::parse_network_policy(document);
    model::validate(policy, profiles);
  } catch (const Error&) {
    return;
  }
  const egress::RuleList ceiling = egress::RuleList::ceiling_of({});
  egress::Judge(policy, profiles, ceiling).judge({"a.test", std::nullopt, 443});
  const egress::Secrets secrets;
  egress::Credentials(policy, "sbx", secrets).concern({"a.test", std::nullopt, 443});
  require(api::native::parse_network_policy(api::native::view(policy)).rules.size() == policy.rules.size());
}

void fuzz_policies(std::string_view bytes) {
  if (!sys::is_utf8(bytes)) return;
  const auto with_rule = [](const json::value& rule) {
    json::object egress{{"default_action", "deny"}};
    egress["allow"].emplace_array().push_back(rule);
    return json::object{{"egress", egress}};
  };
  fuzz_policy(with_rule(json::value(bytes)));
  fuzz_policy(with_rule(json::object{{"domain", bytes}}));
  json::object document = with_rule(json::value("a.test"));
  json::object rule{
      {"destination", json::object{{"exact_host", bytes.substr(0, 6)},
                                   {"path_prefix", bytes.substr(std::min<std::size_t>(6, bytes.size()))}}}};
  rule["supported_http_methods"].emplace_array().emplace_back(bytes.substr(0, 3));
  rule["credential_header_bindings"].emplace_array().push_back(
      {{"header_name", "a"}, {"credential_reference_id", "b"}});
  document["network_credential_rules"].emplace_array().push_back(rule);
  fuzz_policy(document);
}

// The pieces of a header's text, spelled out, are that text again.
void fuzz_header_rules(std::string_view bytes) {
  for (const std::string_view start :
       {"", "${e2b.", "a${e2b.secrets.", "${e2b.secrets.v2.", "${e2b.identity.tokens."}) {
    const std::string text = std::string(start).append(bytes);
    std::vector<model::HeaderPiece> pieces;
    try {
      pieces = model::parse_header_text(text);
    } catch (const Error&) {
      continue;
    }
    std::string again;
    for (const model::HeaderPiece& piece : pieces) again += model::spelling_of(piece);
    require(sys::equal_in_any_case(again, text) && model::parse_header_text(again) == pieces);
    for (const std::string& part : model::literals_to_mask("authorization", pieces))
      require(part.size() >= model::kShortestMasked);
  }
  if (!sys::is_utf8(bytes)) return;
  json::object document{{"egress", json::object{{"default_action", "deny"}}}};
  document["proxy"].emplace_object()["address"] = bytes;
  fuzz_policy(document);
  document.erase("proxy");
  document["header_rules"].emplace_object()[bytes].emplace_object()["a"] = "b";
  fuzz_policy(document);
}

}  // namespace
}  // namespace paddock

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::array kTargets{paddock::fuzz_opening, paddock::fuzz_dns, paddock::fuzz_request,
                                paddock::fuzz_policies, paddock::fuzz_header_rules};
  if (size > 0) kTargets.at(data[0] % kTargets.size())({reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
