#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The value that a header rule gives a header: text with E2B's placeholders in it.
namespace paddock::model {

struct HeaderPiece {
  enum class Kind : std::uint8_t { literal, secret, token };

  bool operator==(const HeaderPiece&) const = default;

  Kind kind = Kind::literal;
  std::string text;   // Or the name of a token or a secret. For a random placeholder, the secret's id.
  std::string proof;  // The part of a random placeholder that cannot be guessed.
};

// Throws about a placeholder that is malformed. No error quotes the text.
std::vector<HeaderPiece> parse_header_text(std::string_view text);
// The reverse, for one piece.
std::string spelling_of(const HeaderPiece& piece);

void validate_token_name(std::string_view name);
// What a gateway holds a sandbox's workload token under.
std::string token_id(std::string_view sandbox_id, std::string_view audience);

// `name` is in lower case. In other headers a host may keep a value, and show it to anyone.
bool may_carry_secret(std::string_view name);

// A shorter text would be masked wherever it happened to stand in an answer.
constexpr std::size_t kShortestMasked = 8;

// The value, and what an answer may hold of it: that without a scheme such as "Bearer", and a Basic password.
std::vector<std::string> parts_to_mask(std::string_view secret);
// The same for the literal parts of a header, if they look like a credential.
std::vector<std::string> literals_to_mask(std::string_view name, const std::vector<HeaderPiece>& pieces);

}  // namespace paddock::model
