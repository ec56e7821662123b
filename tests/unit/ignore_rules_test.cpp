#include "sys/ignore_rules.h"

#include <regex>

#include "support.h"
#include "sys/text.h"

namespace paddock::test {
namespace {

TEST(IgnoreRules, MeanWhatTheyDoToDocker) {
  struct Case {
    std::string_view rules, ignored, kept;
  };
  const std::vector<Case> cases{
      {"temp?", "tempa temp\xc3\xa9 tempa/b", "temp a/tempa tempab"},
      {"*/temp*", "a/temp a/temporary.txt", "temp a/b/temp"},
      {"**/*.go", "a.go a/b/c.go .go", "a.goo"},
      {"a/**/b", "a/b a/x/y/b", "ab a/xb"},
      {"a/**", "a/b a/b/c", "a ab"},
      {"**.log", "a.log a/b.log", "a.logs"},
      {"/a/\n./b//c\nx/../d", "a a/b b/c d", "b x x/a"},
      {"*.md\n!README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md a/b.md"},
      {"*\n! /src/keep ", "a src src/b", "src/keep src/keep/a"},
      {"\xef\xbb\xbf#a\r\n  b  \r\n\r\n #c", "b #c", "#a"},
      {"[a-c]x\n[^a]y\n[!a]z", "bx by az !z", "dx ay bz"},
      {"\\*\n\\!a\na+(b)", "* !a a+(b)", "x aab"},
      {".\n/", "", "a .a"},
  };
  for (const auto& each : cases) {
    const sys::IgnoreRules rules(each.rules);
    for (const std::string_view path : sys::split(each.ignored, ' '))
      EXPECT_TRUE(path.empty() || rules.ignores(path)) << each.rules << " on " << path;
    for (const std::string_view path : sys::split(each.kept, ' '))
      EXPECT_FALSE(rules.ignores(path)) << each.rules << " on " << path;
  }
}

TEST(IgnoreRules, RefuseWhatWouldIgnoreTooLittle) {
  for (const std::string line : {"!", "[a", "[]", "[z-a]", "a\\", "#a\rb"})
    EXPECT_TRUE(contains(error_of([&] { return sys::IgnoreRules("fine\n" + line); }), "line 2")) << line;
  EXPECT_TRUE(contains(error_of([] { return sys::IgnoreRules({"\xff\xfe.\0e\0", 6}); }), "UTF-8"));
}

TEST(IgnoreRules, TakeNoExponentialTime) {
  std::string pattern;
  for (int i = 0; i < 40; ++i) pattern += "*a";
  EXPECT_FALSE(sys::IgnoreRules(pattern + "[b]").ignores(std::string(250, 'a')));
}

// A pattern of one to three names, and the same as a regular expression.
std::pair<std::string, std::string> any_ignore_pattern() {
  const std::vector<std::pair<std::string, std::string>> names{
      {"a/", "a/"},    {"b/", "b/"},       {"ab/", "ab/"},     {"*/", "[^/]*/"},
      {"?/", "[^/]/"}, {"a*/", "a[^/]*/"}, {"*b/", "[^/]*b/"}, {"[a-b]/", "[a-b]/"}};
  std::pair<std::string, std::string> both;
  for (std::size_t count = pick(1, 3); count > 0; --count) {
    if (pick(0, 3) == 0) both = {both.first + "**/", both.second + "(.*/)?"};
    const auto& [name, expression] = names[pick(0, names.size() - 1)];
    both = {both.first + name, both.second + expression};
  }
  return {both.first, both.second + ".*"};
}

TEST(IgnoreRules, AgreeWithRegularExpressionsAndNeverSkipAFolderThatHasSomethingToKeep) {
  expect_always([] {
    std::string text;
    std::vector<std::pair<std::regex, bool>> model;
    for (std::size_t count = pick(1, 5); count > 0; --count) {
      const auto [pattern, expression] = any_ignore_pattern();
      const bool ignores = pick(0, 2) > 0;
      text += (ignores ? "" : "!") + pattern + "\n";
      model.emplace_back(expression, ignores);
    }
    const sys::IgnoreRules rules(text);
    for (int walk = 0; walk < 10; ++walk) {
      std::string path;
      bool was_left = false;
      for (int depth = 0; depth < 5; ++depth, path += '/') {
        path += std::array{"a", "b", "ab", "c"}.at(pick(0, 3));
        bool is_ignored = false;
        for (const auto& [expression, ignores] : model) {
          if (std::regex_match(path + "/", expression)) is_ignored = ignores;
        }
        was_left = was_left || rules.pick(path) == sys::Pick::leave;
        RC_ASSERT(rules.ignores(path) == is_ignored);
        RC_ASSERT(is_ignored || !was_left);
      }
    }
  });
}

TEST(IgnoreRules, PackingDescribesAllButTimesAndWhatIsLeftOut) {
  const TemporaryFolder root;
  const sys::IgnoreRules rules("out\n!out/**/kept");
  const auto describe = [&] {
    std::string text;
    const sys::Packing packing{.pick = [&](std::string_view path) { return rules.pick(path); },
                               .describe = [&](std::string_view bytes) { text += bytes; }};
    sys::pack_tree(sys::open_file(root.path(), O_RDONLY), [](std::string_view) {}, packing);
    return text;
  };
  const fs::path file = root.path() / "file";
  sys::write_file(file, "1");
  std::string last = describe();
  const auto has_changed = [&] { return std::exchange(last, describe()) != describe(); };

  fs::last_write_time(file, {});
  fs::create_directories(root.path() / "out/deep");
  sys::write_file(root.path() / "out/deep/other", "");
  EXPECT_FALSE(has_changed());
  sys::write_file(root.path() / "out/deep/kept", "");
  EXPECT_TRUE(has_changed());
  sys::write_file(file, "2");
  EXPECT_TRUE(has_changed());
  fs::permissions(file, fs::perms::owner_all);
  EXPECT_TRUE(has_changed());
  fs::rename(file, root.path() / "filf");
  EXPECT_TRUE(has_changed());
  for (const char* target : {"a", "b"}) {
    fs::remove(file);
    fs::create_symlink(target, file);
    EXPECT_TRUE(has_changed());
  }
}

}  // namespace
}  // namespace paddock::test
