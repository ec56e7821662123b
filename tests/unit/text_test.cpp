// The codecs and small parsers.

#include "sys/text.h"

#include "http/message.h"
#include "http/sse.h"
#include "model/limits.h"
#include "support.h"
#include "sys/crypto.h"

namespace paddock::test {
namespace {

TEST(Codecs, Base64AndHexRoundTrip) {
  expect_always([](const std::vector<char>& bytes) {
    const std::string data(bytes.begin(), bytes.end());
    std::string text;
    sys::append_base64(text, data);
    RC_ASSERT(sys::decode_base64(text).value_or("failed") == data);
    RC_ASSERT(sys::from_hex(sys::to_hex(data)).value_or("failed") == data);
  });
  for (const char* text : {"a", "====", "a===", "a!==", "aGk"})
    EXPECT_FALSE(sys::decode_base64(text)) << text;
}

TEST(Codecs, QuotedBytesAreAlwaysOneLineOfValidJsonText) {
  EXPECT_EQ(sys::quote("\xfd\xfc\x08"), R"("\xfd\xfc\x08")");
  EXPECT_EQ(sys::quote("éé", 3), "\"é\"...");
  expect_always([](const std::vector<char>& bytes) {
    const std::string quoted = sys::quote({bytes.data(), bytes.size()}, 40);
    RC_ASSERT(std::ranges::none_of(quoted, [](unsigned char c) { return c < 0x20 || c == 0x7f; }));
    RC_ASSERT(sys::decode<std::string>(sys::encode(quoted)) == quoted);
  });
}

TEST(Codecs, EventsSurviveAnySplitting) {
  expect_always([] {
    const auto lines = *rc::gen::container<std::vector<std::string>>(
        rc::gen::container<std::string>(rc::gen::elementOf(std::string("data: {}\r"))));
    std::string stream;
    for (std::size_t i = 0; i < lines.size(); ++i) stream += http::sse_event("name", lines[i], i);
    http::SseParser parser;
    std::vector<std::string> parsed;
    for (std::size_t at = 0, size = 0; at < stream.size(); at += size) {
      size = pick(1, 50);
      for (const auto& event : parser.feed(stream.substr(at, size))) {
        RC_ASSERT(event.id == std::to_string(parsed.size()));
        parsed.push_back(event.data);
      }
    }
    RC_ASSERT(parsed == lines);
  });
}

TEST(Json, NamesTheFieldThatDoesNotFitAndKeepsDefaults) {
  EXPECT_EQ(sys::decode<model::Size>(R"({"cpus":4,"memory_mib":null,"other":[]})"), model::Size{.cpus = 4});
  for (const char* text :
       {R"({"cpus":-1})", R"({"cpus":1.0})", R"({"cpus":"1"})", R"({"cpus":4294967296})"}) {
    EXPECT_TRUE(contains(error_of([&] { sys::decode<model::Size>(text); }), "`cpus`")) << text;
  }
}

TEST(Durations, FollowSpacesGrammar) {
  const std::map<std::string, std::int64_t> valid{{"30s", 30'000},
                                                  {"1.5m", 90'000},
                                                  {"2h", 7'200'000},
                                                  {"0.000000001s", 1},
                                                  {"999999999d", 86'399'999'913'600'000}};
  for (const auto& [text, ms] : valid) EXPECT_EQ(model::parse_duration(text), ms * 1ms) << text;
  for (const char* text :
       {"", "s", "0s", "-1s", "1", "5ms", "1m30s", ".5s", "1.s", "1e3s", "1000000000s", "0.0000000001s"}) {
    EXPECT_FALSE(model::parse_duration(text)) << text;
  }
}

TEST(TemplateRefs, FollowSpacesGrammar) {
  const auto parts = [](const char* text) {
    const auto ref = model::parse_template_ref(text);
    return ref ? fmt::format("{}|{}|{}", ref->name, ref->tag, ref->digest) : "invalid";
  };
  EXPECT_EQ(parts("base"), "base|latest|");
  EXPECT_EQ(parts("a.b-c:_v1.2"), "a.b-c|_v1.2|");
  EXPECT_EQ(parts("a@blake3:0123456789ab"), "a||blake3:0123456789ab");
  for (const char* text :
       {"", "..", "a/b", "a:", "a:-x", "a:b:c", "a@sha256:0123", "a@md5:0123456789ab", ":x"}) {
    EXPECT_EQ(parts(text), "invalid") << text;
  }
}

TEST(Paths, MatchWholeSegmentsAndActions) {
  const auto match = [](const char* pattern, const std::vector<std::string>& path) {
    const auto parameters = http::match_path(pattern, path);
    return parameters ? parameters->at("id") : "no match";
  };
  EXPECT_EQ(match("/a/{id}", {"a", "x"}), "x");
  EXPECT_EQ(match("/a/{id}:kill", {"a", "x:y:kill"}), "x:y");
  EXPECT_EQ(match("/a/{id}:kill", {"a", ":kill"}), "no match");
  EXPECT_EQ(match("/a/{id}", {"a"}), "no match");
  EXPECT_EQ(match("/a/{id}", {"a", "x", ""}), "no match");
  EXPECT_EQ(match("/a/{id}", {"ab", "x"}), "no match");
}

TEST(Headers, AValueCannotStartAnotherHeader) {
  http::Headers headers;
  headers.add("name", "a\r\nother: b");
  std::string head;
  EXPECT_TRUE(contains(error_of([&] { headers.append_to(head); }), "line break"));
}

TEST(Counters, AreFoundByWholeKeys) {
  constexpr std::string_view kText = "oom_group_kill 1\noom_kill_more 2\noom_kill 3\nMemFree:   4 kB\n";
  EXPECT_EQ(sys::find_counter(kText, "oom_kill"), 3U);
  EXPECT_EQ(sys::find_counter(kText, "MemFree:"), 4U);
  EXPECT_FALSE(sys::find_counter(kText, "kill"));
}

}  // namespace
}  // namespace paddock::test
