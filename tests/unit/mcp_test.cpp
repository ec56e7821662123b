#include <random>

#include <gtest/gtest.h>

#include "api/mcp/protocol.h"
#include "api/mcp/text.h"

namespace paddock::api::mcp {
namespace {

TEST(McpCapture, ShowsBothEndsAsTextHoweverTheBytesArrive) {
  const std::array<std::string_view, 5> characters{"a", "\n", "é", "€", "😀"};
  std::mt19937 random(6);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 200; ++round) {
    std::string whole;
    for (const std::size_t size = 11'990 + random() % (round % 2 == 0 ? 20 : 50'000); whole.size() < size;)
      whole += characters.at(random() % characters.size());
    Capture capture;
    for (std::string_view rest = whole; !rest.empty();) {
      const std::string_view piece = rest.substr(0, 1 + random() % 9000);
      capture.add(piece);
      rest.remove_prefix(piece.size());
    }
    const std::string shown = capture.show("Remedy.");
    if (whole.size() <= 2 * Capture::kShownAtEachEnd) {
      EXPECT_EQ(shown, whole);
      continue;
    }
    const std::string head = shown.substr(0, shown.find("\n["));
    const std::string tail = shown.substr(shown.find("]\n") + 2);
    EXPECT_TRUE(sys::is_utf8(shown) && whole.starts_with(head) && whole.ends_with(tail));
    EXPECT_GT(std::min(head.size(), tail.size()), Capture::kShownAtEachEnd - 4);
    EXPECT_EQ(shown, fmt::format("{}\n[{} of {} bytes are left out here, from offset {}. Remedy.]\n{}", head,
                                 whole.size() - head.size() - tail.size(), whole.size(), head.size(), tail));
  }
}

TEST(McpText, AnyBytesBecomeUtf8WithoutControls) {
  std::mt19937 random(6);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string text = as_text(bytes);
    ASSERT_TRUE(sys::is_utf8(text) && as_text(text) == text) << sys::quote(bytes);
    ASSERT_EQ(text.find_first_of(std::string_view("\0\a\033\177", 4)), std::string::npos);
  }
  EXPECT_EQ(as_text("\xed\xa0\x80"), "���") << "a surrogate";
  EXPECT_EQ(as_text("\xc0\xaf"), "��") << "an overlong form";
  EXPECT_EQ(as_text("\xc2\x9b"), "��") << "a terminal's CSI";
}

TEST(McpTools, EachDefinitionHasItsTool) {
  for (const json::value& tool : tool_definitions()) EXPECT_TRUE(has_tool(text_of(tool, "name"))) << tool;
}

}  // namespace
}  // namespace paddock::api::mcp
