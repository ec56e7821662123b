#include "api/ingress/ingress.h"

#include <fmt/format.h>

#include "api/guest_pages.h"
#include "sys/text.h"

namespace paddock::api::ingress {
namespace {

constexpr std::size_t kMaxTokens = 8;
constexpr std::string_view kTokenHeader = "x-paddock-token";
// With that prefix, no other host's page can set it.
constexpr std::array<std::string_view, 2> kTokenCookies{"paddock_token", "__Host-paddock_token"};

// Each costs a signature's check. A browser puts the cookies with the longest paths first, so those that
// another sandbox's page sets for a parent domain cannot crowd out ours.
void keep_last_tokens(std::vector<std::string>& tokens) {
  if (tokens.size() > kMaxTokens) tokens.erase(tokens.begin(), tokens.end() - kMaxTokens);
}

std::string_view token_cookie(bool is_https) { return kTokenCookies.at(is_https ? 1 : 0); }

// Takes the items called `name` out of a list such as "a=1&b=2", and returns their values.
std::vector<std::string> take_items(std::string& list, char separator, std::string_view name) {
  std::vector<std::string> values;
  std::vector<std::string_view> rest = sys::split(list, separator);
  std::erase_if(rest, [&](std::string_view item) {
    item = sys::trim(item);
    if (!item.starts_with(name) || !item.substr(name.size()).starts_with('=')) return false;
    values.emplace_back(item.substr(name.size() + 1));
    return true;
  });
  list = sys::trim(fmt::to_string(fmt::join(rest, std::string(1, separator))));
  keep_last_tokens(values);
  return values;
}

// The guest sees none of them.
struct Tokens {
  Tokens(http::Request& request, bool is_https) {
    if (const std::size_t mark = request.target.find('?'); mark != std::string::npos) {
      std::string query = request.target.substr(mark + 1);
      stated = take_items(query, '&', kTokenParameter);
      is_link = !stated.empty();
      if (is_link) request.target = request.target.substr(0, query.empty() ? mark : mark + 1) + query;
    }
    if (const auto header = request.headers.find(kTokenHeader)) stated.emplace_back(*header);
    request.headers.remove(kTokenHeader);
    for (auto& [name, value] : request.headers) {
      if (!sys::equal_in_any_case(name, "cookie")) continue;
      for (const std::string_view cookie : kTokenCookies) {
        for (std::string& token : take_items(value, ';', cookie)) {
          if (cookie == token_cookie(is_https)) in_cookies.push_back(std::move(token));
        }
      }
    }
    keep_last_tokens(in_cookies);
    if (request.headers.find("cookie") == "") request.headers.remove("cookie");
  }

  std::vector<std::string> stated;
  std::vector<std::string> in_cookies;
  bool is_link = false;
};

// A browser sends the cookie whichever page asks, and other sandboxes' pages are even of the same site.
bool is_asked_by_stranger(const http::Request& request, const control::PortAddress& address,
                          std::string_view origin) {
  const auto is_own = [&](std::string_view url) {
    const auto site_of = [](std::string_view text) {
      return text.substr(0, text.find('/', text.find('.'))).substr(std::min(text.find('.'), text.size()));
    };
    const std::size_t scheme_end = url.find("://");
    const auto other =
        control::port_address_in(scheme_end == std::string_view::npos ? "" : url.substr(scheme_end + 3));
    return other && other->sandbox_id == address.sandbox_id &&
           url.find('.') < url.find('/', scheme_end + 3) &&
           sys::equal_in_any_case(site_of(url), site_of(origin));
  };
  const std::string_view site = request.headers.find("sec-fetch-site").value_or("none");
  if (site == "same-origin") return false;  // With `Referrer-Policy: no-referrer` its forms have no origin.
  if (const auto asker = request.headers.find("origin")) return !is_own(*asker);
  if (site == "none" || request.headers.find("sec-fetch-mode") == "navigate") return false;
  return !is_own(request.headers.find("referer").value_or(""));
}

http::Response without_link(const control::Admission& admission, const std::string& url) {
  const bool is_https = url.starts_with("https:");
  http::Response response{.status = 303};
  response.headers.add("location", url);
  response.headers.add("cache-control", "no-store");
  if (admission.key_id.empty()) return response;  // The port is public.
  // Partitioned, so that it also works in another site's frame.
  response.headers.add("set-cookie",
                       fmt::format("{}={}; Path=/; HttpOnly; Max-Age={}; {}", token_cookie(is_https),
                                   admission.token, (admission.expires_at - sys::now()) / 1s + 1,
                                   is_https ? "Secure; SameSite=None; Partitioned" : "SameSite=Lax"));
  return response;
}

http::Response refusal(const Error& error) {
  http::Response response{.status = 503, .body = fmt::format("Paddock: {}\n", error.what())};
  if (error.kind() == ErrorKind::invalid) response.status = 400;
  if (error.kind() == ErrorKind::unauthorized || error.kind() == ErrorKind::not_found) response.status = 401;
  if (error.kind() == ErrorKind::forbidden) response.status = 403;
  if (error.kind() == ErrorKind::rate_limited) response.status = 429;
  if (error.detail("fault") == "guest") response.status = 502;
  response.headers.add("content-type", "text/plain; charset=utf-8");
  response.headers.add("x-content-type-options", "nosniff");
  response.headers.add("cache-control", "no-store");
  return response;
}

}  // namespace

std::optional<control::PortAddress> port_in_host(const http::Request& request) {
  const std::string_view host = request.headers.find("host").value_or("");
  return control::port_address_in(host.substr(0, host.find(':')));
}

Task<http::Response> pass_in(control::Services& services, http::Request& request,
                             control::PortAddress address, std::vector<std::string> other_tokens) {
  control::Ports& ports = services.ports;
  const std::string host = sys::to_lower(request.headers.find("host").value_or(""));
  // TLS may have ended at a proxy in front.
  const bool is_https = request.is_secure ||
                        (ports.settings.is_https && !host.substr(0, host.find(':')).ends_with(".localhost"));
  const std::string origin = (is_https ? "https://" : "http://") + host;
  if (!sys::is_word(host, "-_.:[]")) throw Error(ErrorKind::invalid, "the Host header is malformed");
  const Tokens tokens(request, is_https);
  std::vector<std::string> usable = std::move(other_tokens);
  usable.insert(usable.end(), tokens.stated.begin(), tokens.stated.end());
  if (!is_asked_by_stranger(request, address, origin))
    usable.insert(usable.end(), tokens.in_cookies.begin(), tokens.in_cookies.end());
  const control::Admission admission = co_await ports.admit(address, usable);
  if (tokens.is_link && request.method == "GET" && request.headers.lists("accept", "text/html"))
    co_return without_link(admission, origin + request.target);

  const std::string inside = fmt::format("http://localhost:{}", address.port);
  const model::IngressPolicy policy = services.roster.find(admission.tenant, address.sandbox_id)->ingress;
  // Servers compare it with Host. Those that know of proxies compare a form's with X-Forwarded-Host instead.
  if (!policy.host.empty() && request.headers.find("origin") == origin && request.asks_for_upgrade())
    request.headers.set("origin", inside);
  const std::function<Task<>()> ending = [&ports, admission] { return ports.wait_until_ended(admission); };
  http::Response response =
      co_await forward_to_guest(services, admission.tenant, address, policy, request, origin, ending);
  std::string* location = response.headers.value_of("location");
  if (location != nullptr && (*location + "/").starts_with(inside + "/"))
    location->replace(0, inside.size(), origin);
  confine_cookies(response.headers, "");
  response.headers.remove("clear-site-data");  // It reaches the cookies of every sibling host.
  // A cache in front would otherwise hand a private port's files to anyone.
  if (!admission.key_id.empty()) response.headers.add("cache-control", "private");
  co_return response;
}

Task<http::Response> Ingress::handle(http::Request& request) {
  const std::optional<control::PortAddress> address = port_in_host(request);
  return address ? serve(request, *address) : rest_.handle(request);
}

Task<http::Response> Ingress::serve(http::Request& request, control::PortAddress address) {
  try {
    co_return co_await pass_in(services_, request, std::move(address), std::vector<std::string>());
  } catch (const Error& error) {
    co_return refusal(error);
  }
}

}  // namespace paddock::api::ingress
