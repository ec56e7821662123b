#include "cli/output.h"

#include <bit>
#include <cmath>

#include "cli/context.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// Indented for a reader. Boost.JSON writes only the compact form.
void append_indented(std::string& out, const json::value& value, std::size_t depth) {
  if (!value.is_structured() || json::serialize(value).size() <= 2) {
    out += json::serialize(value);
    return;
  }
  const char* separator = value.is_object() ? "{\n" : "[\n";
  const auto add = [&](std::string_view label, const json::value& item) {
    out.append(std::exchange(separator, ",\n")).append(2 * depth + 2, ' ').append(label);
    append_indented(out, item, depth + 1);
  };
  if (value.is_object()) {
    for (const auto& member : value.get_object()) add(json::serialize(member.key()) + ": ", member.value());
  } else {
    for (const auto& item : value.get_array()) add("", item);
  }
  out.append("\n").append(2 * depth, ' ').append(value.is_object() ? "}" : "]");
}

}  // namespace

void print_json(const json::value& value) {
  std::string text;
  append_indented(text, value, 0);
  print(text + "\n");
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.at(0).size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], tame(row[i]).size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}", tame(row[i]), widths[i] + 2);
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  print(text);
}

std::string tame(const std::string& text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) return text;
  const std::string quoted = sys::quote(text, text.size());
  return quoted.size() == text.size() + 2 ? text : quoted;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const std::string_view character = text.substr(0, std::max(std::countl_one(first), 1));
    const bool is_plain = first < 0x80 ? (first >= ' ' && first <= '~') || first == '\n' || first == '\t'
                                       : sys::quote(character).size() == character.size() + 2;
    shown += is_plain ? std::string(character) : fmt::format("\\x{:02x}", first);
    text.remove_prefix(is_plain ? character.size() : 1);
  }
  return shown;
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::string_view kPrefixes = "KMGTPE";
  const std::size_t power = (std::bit_width(bytes) - 1) / 10;
  return fmt::format("{:.1f} {}iB", std::ldexp(static_cast<double>(bytes), -10 * static_cast<int>(power)),
                     kPrefixes[power - 1]);
}

std::string short_time(const std::string& time) { return time.substr(0, 19) + "Z"; }

}  // namespace paddock::cli
