#include "egress/gateway/request.h"

#include "sys/text.h"

namespace paddock::egress {
namespace {

bool names_an_echo(std::string_view method) {
  return sys::equal_in_any_case(method, "trace") || sys::equal_in_any_case(method, "track");
}

}  // namespace

std::optional<RequestHost> RequestHost::parse(std::string_view authority) {
  RequestHost parsed;
  if (const std::size_t colon = authority.rfind(':');
      colon != std::string_view::npos && !authority.ends_with(']')) {
    parsed.port = sys::parse_number<std::uint16_t>(authority.substr(colon + 1));
    if (!parsed.port) return std::nullopt;
    authority = authority.substr(0, colon);
  }
  if (auto name = model::parse_host_name(authority)) {
    parsed.host = std::move(*name);
    return parsed;
  }
  const bool bracketed = authority.starts_with('[') && authority.ends_with(']');
  const auto address =
      sys::IpAddress::parse(bracketed ? authority.substr(1, authority.size() - 2) : authority);
  if (!address || bracketed != (authority.find(':') != std::string_view::npos)) return std::nullopt;
  parsed.host = address->text();
  parsed.is_address = true;
  return parsed;
}

RequestFacts facts_of(const http::Head& request) {
  const std::string_view target = request.target;
  const std::size_t query = std::min(target.find('?'), target.size());
  RequestFacts facts{request.method, model::decode_plain_path(target.substr(0, query))};
  bool overridden_to_echo = false;
  // Frameworks let these stand for the method or the path, and some take "_" for "-".
  for (const std::string_view parameter :
       sys::split(target.substr(std::min(query + 1, target.size())), '&')) {
    const std::string_view key = parameter.substr(0, parameter.find('='));
    if (key.size() < 7 || key.size() > 72) continue;
    std::string name = sys::to_lower(model::decode_plain_path("/" + std::string(key)).value_or(""));
    std::ranges::replace(name, '.', '_');
    if (name == "/_method" || name.ends_with("httpmethod") || name.ends_with("method-override"))
      facts.method.reset();
  }
  for (const auto& [field, value] : request.headers) {
    if (field.empty() || sys::lower_case(field[0]) != 'x') continue;
    std::string name = sys::to_lower(field);
    std::ranges::replace(name, '_', '-');
    if (name == "x-http-method" || name.ends_with("method-override")) {
      facts.method.reset();
      overridden_to_echo = overridden_to_echo || names_an_echo(value);
    }
    if (name == "x-original-url" || name == "x-rewrite-url") facts.path.reset();
  }
  facts.asks_for_echo = names_an_echo(request.method) || overridden_to_echo;
  return facts;
}

int status_of(const Denial& denial) {
  switch (denial.reason) {
    case model::Reason::malformed:
      return 400;
    case model::Reason::limit:
      return 429;
    case model::Reason::upstream:
      return 502;
    default:
      return 403;
  }
}

std::string explanation_of(const Denial& denial) {
  const bool failed = denial.reason == model::Reason::upstream;
  std::string text = fmt::format("Paddock's egress gateway {}: {}.\n", failed ? "failed" : "refused this",
                                 printable(denial.message, 600));
  if (!denial.allow.empty())
    text += fmt::format("The sandbox's owner can allow it with the rule: {}\n", printable(denial.allow, 600));
  return text;
}

}  // namespace paddock::egress
