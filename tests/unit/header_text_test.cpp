#include "model/header_text.h"

#include "model/network.h"
#include "support.h"

namespace paddock::test {
namespace {

using Parts = std::vector<std::string>;

TEST(HeaderText, IsReadAsItWasSpelled) {
  using Kind = model::HeaderPiece::Kind;
  const std::vector<model::HeaderPiece> placeholders{
      {Kind::secret, "a-key_1"}, {Kind::token, "Any name.$"}, {Kind::secret, sys::make_id("sec_"), "00ff"}};
  expect_always([&] {
    std::vector<model::HeaderPiece> pieces;
    for (std::size_t left = pick(0, 5); left > 0; --left) {
      const auto literal = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("${}e2. ")));
      if (!literal.empty()) pieces.push_back({.text = literal});
      pieces.push_back(*rc::gen::elementOf(placeholders));
    }
    std::string text;
    for (const model::HeaderPiece& piece : pieces) text += model::spelling_of(piece);
    const bool is_same = model::parse_header_text(text) == pieces;
    RC_ASSERT(is_same);
  });
}

TEST(HeaderText, OnlyWhatLooksLikeACredentialIsMasked) {
  const auto masked = [](std::string_view name, std::string_view text) {
    return model::literals_to_mask(name, model::parse_header_text(text));
  };
  EXPECT_EQ(masked("X-Api-Key", "sk-12345"), Parts{"sk-12345"});
  EXPECT_EQ(masked("X-Any", "Bearer abcdefgh"), (Parts{"Bearer abcdefgh", "abcdefgh"}));
  EXPECT_EQ(masked("Authorization", "Basic bWU6cGFzc3dvcmQ=").back(), "password");
  EXPECT_EQ(masked("X-Api-Key", "1"), Parts{});
  EXPECT_EQ(masked("X-Auth-Mode", "internal"), Parts{});
  EXPECT_EQ(masked("Accept", "application/json"), Parts{});
  EXPECT_EQ(masked("Cookie", "session_id=${e2b.secrets.a}"), Parts{});
}

TEST(NetworkPolicy, KeepsTheEncodingThatImagesAreNamedBy) {
  EXPECT_EQ(sys::encode(model::NetworkPolicy()), R"({"rules":[],"passthrough":[],"credentials":[]})");
  const model::NetworkPolicy full{.header_rules = {{.host = "a.test"}},
                                  .proxy = model::SandboxProxy{.address = "a.test:1"},
                                  .workload_tokens = {{"a", "b"}}};
  EXPECT_EQ(sys::to_json(full).as_object().size(),
            boost::mp11::mp_size<sys::Members<model::NetworkPolicy>>::value);
}

}  // namespace
}  // namespace paddock::test
