#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// A guest's bytes, as text that a model can take.
namespace paddock::api::mcp {

// Valid UTF-8. U+FFFD stands for each byte that is not, and for each control but tab and the line ends.
std::string as_text(std::string_view bytes);
// True if much of it would be lost as text.
bool looks_binary(std::string_view bytes);
// Without the bytes of a character that has been cut in two.
std::string_view whole_at_start(std::string_view bytes);
std::string_view whole_at_end(std::string_view bytes);

// One output stream of a command, of any length, in bounded memory.
class Capture {
 public:
  static constexpr std::size_t kShownAtEachEnd = 6000;
  static constexpr std::size_t kMostKept = std::size_t{2} << 20;

  void add(std::string_view bytes);
  std::uint64_t size() const { return size_; }
  // The first `kMostKept` bytes.
  const std::string& kept() const { return kept_; }
  bool is_shown_whole() const { return size_ <= 2 * kShownAtEachEnd && !is_binary(); }
  // All of it, or its two ends around a line that says what is missing and goes on with `remedy`.
  std::string show(std::string_view remedy) const;

 private:
  bool is_binary() const;

  std::string kept_;
  std::string tail_;
  std::uint64_t size_ = 0;
};

}  // namespace paddock::api::mcp
