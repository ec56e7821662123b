#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sys/tree.h"

namespace paddock::sys {

// The patterns of a .dockerignore file, with the meaning that Docker gives them.
class IgnoreRules {
 public:
  IgnoreRules() = default;
  // Throws about the first malformed line, with its number.
  explicit IgnoreRules(std::string_view text);

  // The last pattern that matches the path, or a folder above it, decides.
  bool ignores(std::string_view path) const;
  // An ignored folder is looked into if a `!` pattern could match something there.
  Pick pick(std::string_view path) const;

 private:
  enum class Kind : std::uint8_t {
    character,  // One of the ranges, or if negated any other.
    in_name,    // `*`
    folders,    // `**/`: nothing, or anything up to a slash.
    anything,
  };
  struct Part {
    Kind kind = Kind::character;
    std::vector<std::pair<char32_t, char32_t>> ranges;
    bool is_negated = false;
  };
  struct Rule {
    std::vector<Part> parts;
    bool is_exception = false;
    std::u32string plain_end;  // What every match ends with, which rules out most paths quickly.
  };
  class Matcher;

  static Rule parse_rule(std::string_view line);
  static Part parse_class(std::u32string_view& rest);

  std::vector<Rule> rules_;
};

}  // namespace paddock::sys
