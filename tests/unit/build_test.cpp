#include "control/build/log.h"
#include "control/build/steps.h"
#include "model/recipe.h"
#include "support.h"

namespace paddock::test {
namespace {

std::vector<std::string> texts_of(const control::BuildLog& log) {
  std::vector<std::string> texts;
  for (const model::BuildLine& line : log.lines()) texts.push_back(line.text);
  return texts;
}

TEST(BuildLog, IsPlainTextHoweverTheOutputIsCut) {
  expect_always([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(rc::gen::oneOf(
        rc::gen::arbitrary<std::string>(), rc::gen::element<std::string>("\n", "\r", "\x1b[", "31m", "\xc2",
                                                                         "\x9b", "\xe2\x82\xac", "\x1b]0;")));
    control::BuildLog in_pieces;
    control::BuildLog at_once;
    std::string whole;
    for (const std::string& piece : pieces) {
      in_pieces.add_output(piece);
      whole += piece;
    }
    at_once.add_output(whole);
    in_pieces.end_output();
    at_once.end_output();
    RC_ASSERT(texts_of(in_pieces) == texts_of(at_once));
    for (const std::string& text : texts_of(at_once)) {
      RC_ASSERT(sys::is_utf8(text));
      RC_ASSERT(
          std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; }));
      RC_ASSERT(text.find("\xc2\x9b") == std::string::npos);
    }
  });
}

TEST(BuildLog, IsBoundedAndKeepsTheEnd) {
  control::BuildLog log;
  const std::string endless(1 << 20, 'x');
  for (int i = 0; i < 8; ++i) log.add_output(endless);
  log.add_output("\nthe cause\n");
  EXPECT_LE(log.lines().size(), control::BuildLog::kMaxOutputBytes / control::BuildLog::kMaxLineBytes + 1);
  EXPECT_TRUE(log.recent_output().ends_with("\nthe cause"));
}

TEST(EnvStep, ExpandsVariablesAndNothingElse) {
  const model::Environment env{{"A", "1"}, {"A_B", "$A"}};
  const auto expanded = [&](std::string_view text) { return control::expand_variables(text, env); };
  EXPECT_EQ(expanded("$A-${A}_B-$A_B-$UNSET."), "1-1_B-$A-.");
  EXPECT_EQ(expanded("\\$A $(id) `id` $ ${ ${A $"), "$A $(id) `id` $ ${ ${A $");
}

TEST(Recipe, RefusesAnUnknownKeyAtAnyDepth) {
  const auto parse = [](std::string_view app) {
    return model::parse_recipe(sys::parse_json(fmt::format(
        R"({{"origin": {{"from_scratch": {{}}}}, "steps": [{{"set_runtime": {{"apps": [{}]}}}}]}})", app)));
  };
  EXPECT_EQ(parse(R"({"start": "a", "ready": "b"})").steps.at(0).set_runtime.value().apps.at(0).ready, "b");
  EXPECT_THROW(parse(R"({"start": "a", "redy": "b"})"), Error);
}

}  // namespace
}  // namespace paddock::test
