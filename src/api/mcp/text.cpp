#include "api/mcp/text.h"

#include <algorithm>

#include "sys/error.h"

namespace paddock::api::mcp {

namespace {

bool is_continuation(unsigned char byte) { return (byte & 0xc0) == 0x80; }

std::size_t announced_length(unsigned char lead) {
  if (lead >= 0xf0) return 4;
  if (lead >= 0xe0) return 3;
  return lead >= 0xc0 ? 2 : 1;
}

// Of the first character, or zero if it is none or a control.
std::size_t printable_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80)
    return (lead >= 0x20 && lead != 0x7f) || lead == '\n' || lead == '\t' || lead == '\r' ? 1 : 0;
  const std::string_view character = bytes.substr(0, announced_length(lead));
  if (!sys::is_utf8(character)) return 0;
  return lead == 0xc2 && static_cast<unsigned char>(character[1]) < 0xa0 ? 0 : character.size();
}

// Drops a terminal's sequences for colours and the cursor, which some programs send into a pipe too.
std::string without_styles(std::string_view bytes) {
  std::string plain;
  for (std::size_t at = bytes.find("\033["); at != std::string_view::npos; at = bytes.find("\033[")) {
    const std::size_t last = bytes.find_first_not_of("0123456789;:?", at + 2);
    const bool is_whole = last != std::string_view::npos && bytes[last] >= '@' && bytes[last] <= '~';
    plain += bytes.substr(0, is_whole ? at : at + 2);
    bytes.remove_prefix(is_whole ? last + 1 : at + 2);
  }
  return plain.append(bytes);
}

}  // namespace

std::string as_text(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = printable_length(bytes);
    text += length > 0 ? bytes.substr(0, length) : "\xef\xbf\xbd";
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

bool looks_binary(std::string_view bytes) {
  const std::size_t lost = (as_text(bytes).size() - bytes.size()) / 2;  // Each has grown from 1 byte to 3.
  return lost > 8 && lost > bytes.size() / 5;
}

std::string_view whole_at_start(std::string_view bytes) {
  for (int i = 0; i < 3 && !bytes.empty() && is_continuation(bytes[0]); ++i) bytes.remove_prefix(1);
  return bytes;
}

std::string_view whole_at_end(std::string_view bytes) {
  for (std::size_t present = 1; present <= std::min<std::size_t>(3, bytes.size()); ++present) {
    const char byte = bytes[bytes.size() - present];
    if (is_continuation(byte)) continue;
    return announced_length(byte) > present ? bytes.substr(0, bytes.size() - present) : bytes;
  }
  return bytes;
}

void Capture::add(std::string_view bytes) {
  size_ += bytes.size();
  kept_ += bytes.substr(0, kMostKept - kept_.size());
  tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kShownAtEachEnd));
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kShownAtEachEnd));
}

bool Capture::is_binary() const {
  const auto is_lost = [](std::string_view part) { return looks_binary(without_styles(part)); };
  return is_lost(std::string_view(kept_).substr(0, kShownAtEachEnd)) && is_lost(tail_);
}

std::string Capture::show(std::string_view remedy) const {
  if (is_binary()) return fmt::format("[{} bytes of binary data are not shown. {}]", size_, remedy);
  if (is_shown_whole()) return as_text(without_styles(kept_));
  const std::string_view head = whole_at_end(std::string_view(kept_).substr(0, kShownAtEachEnd));
  const std::string_view tail = whole_at_start(tail_);
  return fmt::format("{}\n[{} of {} bytes are left out here, from offset {}. {}]\n{}",
                     as_text(without_styles(head)), size_ - head.size() - tail.size(), size_, head.size(),
                     remedy, as_text(without_styles(tail)));
}

}  // namespace paddock::api::mcp
