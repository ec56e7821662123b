#include "sys/ignore_rules.h"

#include <bit>
#include <ranges>

#include "sys/error.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::sys {
namespace {

// A byte that is no part of a character counts as one.
std::u32string code_points_of(std::string_view bytes) {
  const bool is_ascii = std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; });
  std::u32string points;
  for (const unsigned char byte : is_ascii ? std::string(bytes) : as_utf8(bytes)) {
    const int ones = std::countl_one(byte);
    const char32_t bits = byte & (0x7fU >> ones);
    if (ones == 1) {
      points.back() = points.back() << 6 | bits;
    } else {
      points += bits;
    }
  }
  return points;
}

// Without ".", "..", doubled slashes, or a slash at its end.
std::string cleaned_path(std::string_view text) {
  std::string clean = fs::path(text).lexically_normal();
  while (clean.size() > 1 && clean.ends_with('/')) clean.pop_back();
  return clean;
}

// As Docker does it: once as it reads the file, and again as it compiles the pattern.
std::string cleaned_pattern(std::string_view line) {
  const bool is_exception = line.starts_with('!');
  std::string path = cleaned_path(trim(line.substr(is_exception ? 1 : 0)));
  if (path.size() > 1 && path.starts_with('/')) path.erase(0, 1);
  return cleaned_path(trim((is_exception ? "!" : "") + path));
}

char32_t take_character(std::u32string_view& rest) {
  if (rest.starts_with(U'\\')) rest.remove_prefix(1);
  if (rest.empty()) throw Error(ErrorKind::invalid, "it ends in `\\`, or inside `[`");
  return std::exchange(rest, rest.substr(1))[0];
}

}  // namespace

// Follows every way through a pattern at once, so that none takes exponential time.
class IgnoreRules::Matcher {
 public:
  explicit Matcher(const Rule& rule) : parts_(rule.parts), marks_(parts_.size() + 1) { enter(0); }

  // True if it matches the path, or a folder above it.
  bool read(std::u32string_view path) {
    bool matches_folder = false;
    for (const char32_t c : path) {
      if (places_.empty()) break;
      matches_folder = matches_folder || (c == '/' && is_at_end());
      step(c);
    }
    return matches_folder || is_at_end();
  }

  bool can_go_on() const { return !places_.empty(); }

 private:
  enum Mark : std::uint8_t { kAbsent, kInside, kEntered };

  bool is_at_end() const { return marks_.back() == kEntered; }

  void stay(std::size_t place) {
    if (marks_[place] != kAbsent) return;
    marks_[place] = kInside;
    places_.push_back(place);
  }

  // With the places after it, for as long as parts may match nothing.
  void enter(std::size_t place) {
    for (; marks_[place] != kEntered; ++place) {
      stay(place);
      marks_[place] = kEntered;
      if (place == parts_.size() || parts_[place].kind == Kind::character) break;
    }
  }

  void step(char32_t c) {
    before_.swap(places_);
    places_.clear();
    for (const std::size_t place : before_) marks_[place] = kAbsent;
    const auto has_it = [c](const auto& range) { return c >= range.first && c <= range.second; };
    for (const std::size_t place : before_) {
      if (place == parts_.size()) continue;
      const Part& part = parts_[place];
      if (part.kind == Kind::character) {
        if (std::ranges::any_of(part.ranges, has_it) != part.is_negated) enter(place + 1);
      } else if (part.kind == Kind::folders && c != '/') {
        stay(place);
      } else if (part.kind != Kind::in_name || c != '/') {
        enter(place);
      }
    }
  }

  const std::vector<Part>& parts_;
  std::vector<Mark> marks_;
  std::vector<std::size_t> places_;
  std::vector<std::size_t> before_;
};

IgnoreRules::IgnoreRules(std::string_view text) {
  // Read as bytes, UTF-16 would match nothing, and everything would be sent.
  if (text.find('\0') != std::string_view::npos) throw Error(ErrorKind::invalid, "it is not text in UTF-8");
  for (std::size_t number = 0; const std::string_view line : split(without_byte_order_mark(text), '\n')) {
    ++number;
    if (trim(line).find('\r') != std::string_view::npos)
      throw Error(ErrorKind::invalid, "line {} has a CR in it, and lines must end in LF or CRLF", number);
    if (line.starts_with('#') || trim(line).empty()) continue;
    try {
      rules_.push_back(parse_rule(trim(line)));
    } catch (const Error& error) {
      throw Error(ErrorKind::invalid, "line {}, {}, is no pattern: {}", number, quote(trim(line)),
                  error.what());
    }
  }
}

IgnoreRules::Rule IgnoreRules::parse_rule(std::string_view line) {
  const std::string clean = cleaned_pattern(line);
  if (clean == "!") throw Error(ErrorKind::invalid, "no name follows `!`");
  Rule rule{.is_exception = clean.starts_with('!')};
  const std::u32string pattern = code_points_of(clean.substr(rule.is_exception ? 1 : 0));
  for (std::u32string_view rest = pattern; !rest.empty();) {
    if (rest.starts_with(U"**")) {
      const bool is_first = rest.size() == pattern.size();
      const bool has_slash = rest.starts_with(U"**/");
      rest.remove_prefix(has_slash ? 3 : 2);
      // To Docker "**.log" is any path that ends so, while "**.l?g" is "**/.l?g".
      const bool is_suffix =
          is_first && !has_slash && rest.find_first_of(U"*?[]\\") == std::u32string_view::npos;
      rule.parts.push_back({rest.empty() || is_suffix ? Kind::anything : Kind::folders});
    } else if (rest[0] == '*' || rest[0] == '?') {
      rule.parts.push_back({rest[0] == '*' ? Kind::in_name : Kind::character, {{'/', '/'}}, true});
      rest.remove_prefix(1);
    } else if (rest[0] == '[') {
      rule.parts.push_back(parse_class(rest));
    } else {
      const char32_t c = take_character(rest);
      rule.parts.push_back({Kind::character, {{c, c}}});
      rule.plain_end += c;
      continue;
    }
    rule.plain_end.clear();
  }
  return rule;
}

IgnoreRules::Part IgnoreRules::parse_class(std::u32string_view& rest) {
  Part part{.is_negated = rest.starts_with(U"[^")};
  rest.remove_prefix(part.is_negated ? 2 : 1);
  while (part.ranges.empty() || !rest.starts_with(U']')) {
    const char32_t first = take_character(rest);
    const bool is_range = rest.starts_with(U'-') && !rest.starts_with(U"-]");
    if (is_range) rest.remove_prefix(1);
    const char32_t last = is_range ? take_character(rest) : first;
    if (last < first) throw Error(ErrorKind::invalid, "a range goes backwards");
    part.ranges.emplace_back(first, last);
  }
  rest.remove_prefix(1);
  return part;
}

bool IgnoreRules::ignores(std::string_view path) const {
  const std::u32string points = code_points_of(path);
  for (const Rule& rule : std::views::reverse(rules_)) {
    if (points.find(rule.plain_end) != std::u32string::npos && Matcher(rule).read(points))
      return !rule.is_exception;
  }
  return false;
}

Pick IgnoreRules::pick(std::string_view path) const {
  if (!ignores(path)) return Pick::take;
  const std::u32string folder = code_points_of(path) + U'/';
  for (const Rule& rule : rules_) {
    if (!rule.is_exception) continue;
    Matcher matcher(rule);
    matcher.read(folder);
    if (matcher.can_go_on()) return Pick::look_inside;
  }
  return Pick::leave;
}

}  // namespace paddock::sys
