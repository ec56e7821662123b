#include "model/header_text.h"

#include "model/network_rules.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

constexpr std::string_view kPlaceholderStart = "${e2b.";
constexpr std::string_view kSecretsGroup = "secrets.";
constexpr std::string_view kRandomGroup = "secrets.v2.";
constexpr std::string_view kTokensGroup = "identity.tokens.";
constexpr std::string_view kSecretIdPrefix = "sec_";
// From here on, even letters alone or the text between placeholders is hardly a plain word.
constexpr std::size_t kLongLiteral = 20;

HeaderPiece parse_placeholder(std::string_view inner) {
  using Kind = HeaderPiece::Kind;
  if (inner.starts_with(kRandomGroup)) {
    inner.remove_prefix(kRandomGroup.size());
    const std::size_t dash = std::min(inner.rfind('-'), inner.size());
    std::string id = fmt::format("{}{}", kSecretIdPrefix, inner.substr(0, dash));
    if (!sys::is_id(id, kSecretIdPrefix) || dash + 1 >= inner.size())
      throw Error(ErrorKind::invalid, "it has a randomized placeholder that did not come from this server");
    return {Kind::secret, std::move(id), std::string(inner.substr(dash + 1))};
  }
  if (inner.starts_with(kSecretsGroup)) {
    validate_secret_name(inner.substr(kSecretsGroup.size()));
    return {Kind::secret, sys::to_lower(inner.substr(kSecretsGroup.size()))};
  }
  if (inner.starts_with(kTokensGroup)) {
    validate_token_name(inner.substr(kTokensGroup.size()));
    return {Kind::token, std::string(inner.substr(kTokensGroup.size()))};
  }
  throw Error(ErrorKind::invalid,
              "a placeholder is ${{e2b.secrets.NAME}} or ${{e2b.identity.tokens.NAME}}, and nothing else");
}

bool is_only_letters(std::string_view text) {
  return sys::is_word(text, "") && text.find_first_of("0123456789") == std::string_view::npos;
}

// In lower case. Empty unless the text is a word and then one more.
std::string scheme_of(std::string_view text) {
  const auto words = sys::split(text, ' ');
  return words.size() == 2 && is_only_letters(words[0]) ? sys::to_lower(words[0]) : "";
}

}  // namespace

std::vector<HeaderPiece> parse_header_text(std::string_view text) {
  std::vector<HeaderPiece> pieces;
  while (!text.empty()) {
    const std::size_t start = std::min(text.find(kPlaceholderStart), text.size());
    if (start > 0) {
      pieces.push_back({.text = std::string(text.substr(0, start))});
      text.remove_prefix(start);
      continue;
    }
    text.remove_prefix(kPlaceholderStart.size());
    const std::size_t end = text.find('}');
    if (end == std::string_view::npos) throw Error(ErrorKind::invalid, "a placeholder lacks its closing }}");
    pieces.push_back(parse_placeholder(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  return pieces;
}

std::string spelling_of(const HeaderPiece& piece) {
  if (piece.kind == HeaderPiece::Kind::literal) return piece.text;
  if (!piece.proof.empty()) {
    return fmt::format("{}{}{}-{}}}", kPlaceholderStart, kRandomGroup,
                       piece.text.substr(kSecretIdPrefix.size()), piece.proof);
  }
  return fmt::format("{}{}{}}}", kPlaceholderStart,
                     piece.kind == HeaderPiece::Kind::token ? kTokensGroup : kSecretsGroup, piece.text);
}

void validate_token_name(std::string_view name) {
  const auto is_unfit = [](unsigned char c) { return c < ' ' || c == 0x7f || c == '{' || c == '}'; };
  if (name.empty() || name.size() > 128 || std::ranges::any_of(name, is_unfit)) {
    throw Error(ErrorKind::invalid,
                "{} is not a token's name: that is 1 to 128 bytes, with no brace or control character",
                sys::quote(name));
  }
}

std::string token_id(std::string_view sandbox_id, std::string_view audience) {
  return fmt::format("token:{}:{}", sandbox_id, sys::sha256_hex(audience));
}

bool may_carry_secret(std::string_view name) {
  const auto has_any = [name](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(
        words, [name](std::string_view word) { return name.find(word) != std::string_view::npos; });
  };
  return has_any({"auth", "key", "token", "secret", "password", "credential", "cookie"}) &&
         !has_any({"-meta-", "idempoten", "sec-websocket"});
}

std::vector<std::string> parts_to_mask(std::string_view secret) {
  std::vector<std::string> parts{std::string(secret)};
  if (const std::string scheme = scheme_of(secret); !scheme.empty())
    parts.emplace_back(secret.substr(scheme.size() + 1));
  const std::string login = sys::decode_base64(parts.back()).value_or("");
  const bool is_text = std::ranges::all_of(login, [](char c) { return c >= ' ' && c <= '~'; });
  if (const std::size_t colon = login.find(':'); is_text && colon != std::string::npos) {
    // Some hosts take their key as the user, and no password.
    parts.push_back(colon + 1 < login.size() ? login.substr(colon + 1) : login.substr(0, colon));
  }
  std::erase_if(parts, [](const std::string& part) { return part.size() < kShortestMasked; });
  return parts;
}

std::vector<std::string> literals_to_mask(std::string_view name, const std::vector<HeaderPiece>& pieces) {
  std::vector<std::string> masked;
  for (const HeaderPiece& piece : pieces) {
    if (piece.kind != HeaderPiece::Kind::literal) continue;
    const std::string_view text = sys::trim(piece.text);
    const std::string scheme = scheme_of(text);
    const bool may_be_plain = text.size() < kLongLiteral && (pieces.size() > 1 || is_only_letters(text));
    if (scheme == "bearer" || scheme == "basic" || (may_carry_secret(sys::to_lower(name)) && !may_be_plain))
      std::ranges::move(parts_to_mask(text), std::back_inserter(masked));
  }
  return masked;
}

}  // namespace paddock::model
