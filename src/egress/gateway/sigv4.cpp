#include "egress/gateway/sigv4.h"

#include <map>
#include <set>

#include <boost/url/encode.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/json.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

constexpr std::string_view kSigV4 = "AWS4-HMAC-SHA256";

// NOLINTBEGIN(readability-identifier-naming): AWS's names.
struct ProcessCredentials {
  std::string AccessKeyId;
  std::string SecretAccessKey;
  std::string SessionToken;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(ProcessCredentials, (), (AccessKeyId, SecretAccessKey, SessionToken))

std::string_view part_of_authorization(const http::Head& request, std::string_view name) {
  const std::string_view header = request.headers.find("authorization").value_or("");
  if (!header.starts_with(kSigV4) || !header.substr(kSigV4.size()).starts_with(' ')) return {};
  for (const std::string_view part : sys::split(header.substr(kSigV4.size()), ',')) {
    if (sys::trim(part).starts_with(name)) return sys::trim(part).substr(name.size());
  }
  return {};
}

std::string aws_encode(std::string_view text) {
  return boost::urls::encode(text, boost::urls::unreserved_chars);
}

std::string aws_encode_afresh(std::string_view encoded) {
  const auto checked = boost::urls::make_pct_string_view(encoded);
  return aws_encode(checked ? checked->decode() : std::string(encoded));
}

// S3 signs the path as it is. The other services tidy it, and encode it a second time.
std::string canonical_path(std::string_view path, bool is_s3) {
  if (is_s3) return std::string(path);
  std::vector<std::string> segments;
  for (const std::string_view segment : sys::split(path, '/')) {
    if (segment == ".." && !segments.empty()) segments.pop_back();
    if (!segment.empty() && segment != "." && segment != "..") segments.push_back(aws_encode(segment));
  }
  return fmt::format("/{}{}", fmt::join(segments, "/"), !segments.empty() && path.ends_with('/') ? "/" : "");
}

std::string canonical_query(std::string_view query) {
  std::multiset<std::pair<std::string, std::string>> sorted;
  for (const std::string_view parameter : sys::split(query, '&')) {
    const std::size_t equals = std::min(parameter.find('='), parameter.size());
    if (parameter.empty()) continue;
    sorted.emplace(aws_encode_afresh(parameter.substr(0, equals)),
                   aws_encode_afresh(parameter.substr(std::min(equals + 1, parameter.size()))));
  }
  std::string text;
  for (const auto& [name, value] : sorted)
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, value);
  return text;
}

std::map<std::string, std::string> canonical_headers(const http::Head& request,
                                                     const std::set<std::string_view>& chosen) {
  std::map<std::string, std::string> headers{{"host", request.authority}};
  if (request.length && chosen.contains("content-length"))
    headers["content-length"] = std::to_string(*request.length);
  for (const auto& [field, value] : request.headers) {
    const std::string name = sys::to_lower(field);
    if (name == "authorization" || (!chosen.contains(name) && !name.starts_with("x-amz-"))) continue;
    std::vector<std::string_view> words = sys::split(value, ' ');
    std::erase(words, "");
    const auto [header, is_first] = headers.try_emplace(name);
    header->second += fmt::format("{}{}", is_first ? "" : ",", fmt::join(words, " "));
  }
  return headers;
}

}  // namespace

std::optional<AwsKey> AwsKey::parse(std::string_view text) {
  AwsKey key;
  if (text.starts_with('{')) {
    try {
      const auto given = sys::decode<ProcessCredentials>(text);
      key = {given.AccessKeyId, given.SecretAccessKey, given.SessionToken};
    } catch (const Error&) {
      return std::nullopt;
    }
  } else if (const auto parts = sys::split(text, ':'); parts.size() == 2 || parts.size() == 3) {
    key = {std::string(parts[0]), std::string(parts[1]), std::string(parts.size() == 3 ? parts[2] : "")};
  }
  const bool sound = !key.id.empty() && key.secret.size() >= 8 && sys::is_word(key.id + key.token, "+/=_-.");
  return sound ? std::optional(key) : std::nullopt;
}

std::string_view sigv4_key_id(const http::Head& request) {
  const std::string_view credential = part_of_authorization(request, "Credential=");
  return credential.substr(0, credential.find('/'));
}

std::string sign_again(http::Head& request, std::string_view body, const AwsKey& key, Time now) {
  const std::string credential(part_of_authorization(request, "Credential="));
  const std::string signed_by_guest(part_of_authorization(request, "SignedHeaders="));
  const auto scope_parts = sys::split(credential, '/');
  if (scope_parts.size() != 5) return "its AWS credential scope is malformed";
  const std::string_view region = scope_parts[2];
  const std::string_view service = scope_parts[3];
  const auto stated_hash = request.headers.find("x-amz-content-sha256");
  const std::string body_hash = stated_hash ? std::string(*stated_hash) : sys::sha256_hex(body);
  if (body_hash.starts_with("STREAMING-AWS4"))
    return "a body with a signature in each chunk cannot be signed again";

  // Our clock, so that the guest cannot have a request signed for later.
  const std::string time =
      fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(now)));
  request.headers.set("X-Amz-Date", time);
  request.headers.remove("x-amz-security-token");
  if (!key.token.empty()) request.headers.add("X-Amz-Security-Token", key.token);

  const auto chosen = sys::split(signed_by_guest, ';');
  std::string header_lines;
  std::string names;
  for (const auto& [name, value] : canonical_headers(request, {chosen.begin(), chosen.end()})) {
    header_lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string_view target = request.target;
  const std::size_t query = std::min(target.find('?'), target.size());
  const std::string canonical = fmt::format(
      "{}\n{}\n{}\n{}\n{}\n{}", request.method,
      canonical_path(target.substr(0, query), service.starts_with("s3")),
      canonical_query(target.substr(std::min(query + 1, target.size()))), header_lines, names, body_hash);

  const std::string scope = fmt::format("{}/{}/{}/aws4_request", time.substr(0, 8), region, service);
  std::string signing_key = "AWS4" + key.secret;
  for (const std::string_view part : sys::split(scope, '/'))
    signing_key = sys::hmac_sha256(signing_key, part);
  const std::string signature = sys::hmac_sha256(
      signing_key, fmt::format("{}\n{}\n{}\n{}", kSigV4, time, scope, sys::sha256_hex(canonical)));
  request.headers.set("Authorization", fmt::format("{} Credential={}/{}, SignedHeaders={}, Signature={}",
                                                   kSigV4, key.id, scope, names, sys::to_hex(signature)));
  return "";
}

}  // namespace paddock::egress
