#include "model/target.h"

#include <idn2.h>

#include <array>
#include <memory>

#include <boost/algorithm/string/case_conv.hpp>

#include "sys/error.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

constexpr std::size_t kMaxTargetLength = 2560;
constexpr auto kNone = std::string_view::npos;

[[noreturn]] void refuse_target(std::string_view text, std::string_view cause) {
  throw Error(ErrorKind::invalid, "{} is not a valid destination: {}", sys::quote(text), cause);
}

// A user's name may be in any script. A guest's is ASCII already.
std::optional<std::string> parse_international_name(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return parse_host_name(text);
  char* ascii = nullptr;
  ::idn2_to_ascii_8z(std::string(text).c_str(), &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
  const std::unique_ptr<char, void (*)(void*)> owner(ascii, ::idn2_free);
  return ascii != nullptr ? parse_host_name(ascii) : std::nullopt;
}

std::optional<HostPattern> parse_host_pattern(std::string_view text) {
  using Kind = HostPattern::Kind;
  if (text == "*") return HostPattern{.kind = Kind::public_internet};
  if (const auto range = sys::IpRange::parse(text)) return HostPattern{.kind = Kind::range, .range = *range};
  const bool wildcard = text.starts_with("*.");
  const auto name = parse_international_name(text.substr(wildcard ? 2 : 0));
  if (!name) return std::nullopt;
  return wildcard ? HostPattern{Kind::subdomains, "." + *name} : HostPattern{Kind::name, *name};
}

std::optional<PortRange> parse_ports(std::string_view text) {
  if (text == "*") return PortRange{};
  const auto ends = sys::split(text, '-');
  const PortRange range{sys::parse_number<std::uint16_t>(ends.front()).value_or(0),
                        sys::parse_number<std::uint16_t>(ends.back()).value_or(0)};
  return ends.size() <= 2 && range.first > 0 && range.first <= range.last ? std::optional(range)
                                                                          : std::nullopt;
}

void take_methods(std::string_view whole, std::string_view& rest, Target& target) {
  const std::size_t space = rest.find_last_of(" \t");
  if (space == kNone) return;
  for (const std::string_view listed : sys::split(rest.substr(0, space), ',')) {
    const std::string_view method = sys::trim(listed);
    if (method.empty() || method.size() > 32 || !sys::is_word(method, "-"))
      refuse_target(whole, "only methods may come before a space, as in \"GET,HEAD example.com\"");
    target.methods.push_back(boost::to_upper_copy(std::string(method), std::locale::classic()));
  }
  rest.remove_prefix(space + 1);
}

void take_scheme(std::string_view whole, std::string_view& rest, Target& target) {
  const std::size_t end = rest.find("://");
  if (end == kNone || end > rest.find('/')) return;
  constexpr std::array<std::string_view, 4> kNames{"http", "https", "tcp", "passthrough"};
  const auto* name = std::ranges::find(kNames, sys::to_lower(rest.substr(0, end)));
  if (name == kNames.end()) refuse_target(whole, "the schemes are http, https, tcp and passthrough");
  target.scheme = static_cast<Scheme>(name - kNames.begin() + 1);
  rest.remove_prefix(end + 3);
}

// Returns the host's text. A slash after an address begins a prefix length, unless the target is a URL.
std::string_view take_host(std::string_view& rest, bool is_url) {
  std::size_t end = rest.find_first_of(":/");
  std::size_t bracket = 0;
  if (rest.starts_with('[') && rest.find(']') != kNone) {
    end = rest.find(']');
    bracket = 1;
  } else if (sys::IpRange::parse(rest) && !is_url) {
    end = kNone;
  } else if (sys::IpAddress::parse(rest.substr(0, end)) && !is_url) {
    const std::size_t colon = rest.find(':');
    if (rest.substr(0, colon).find_first_not_of("0123456789./") == kNone) end = colon;
  }
  end = std::min(end, rest.size());
  const std::string_view host = rest.substr(bracket, end - bracket);
  rest.remove_prefix(end + bracket);
  return host;
}

// Each `*` stands for any text.
bool matches_glob(std::string_view pattern, std::string_view text) {
  const auto pieces = sys::split(pattern, '*');
  if (!text.starts_with(pieces.front())) return false;
  text.remove_prefix(pieces.front().size());
  for (std::size_t i = 1; i + 1 < pieces.size(); ++i) {
    const std::size_t at = text.find(pieces[i]);
    if (at == kNone) return false;
    text.remove_prefix(at + pieces[i].size());
  }
  return text.ends_with(pieces.back());
}

}  // namespace

std::optional<std::string> parse_host_name(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  if (text.size() > 253 || !sys::is_word(text, "._-")) return std::nullopt;
  std::string name = sys::to_lower(text);
  const auto labels = sys::split(name, '.');
  if (std::ranges::any_of(labels, [](std::string_view label) { return label.empty() || label.size() > 63; }))
    return std::nullopt;
  const std::string_view last = labels.back();
  const bool numeric = last.find_first_not_of("0123456789") == kNone ||
                       (last.starts_with("0x") && sys::is_lower_hex(last.substr(2)));
  if (numeric) return std::nullopt;
  return name;
}

bool HostPattern::covers_name(std::string_view candidate) const {
  return kind == Kind::public_internet || (kind == Kind::name && candidate == name) ||
         (kind == Kind::subdomains && candidate.ends_with(name));
}

bool HostPattern::overlaps(const HostPattern& other) const {
  if (kind == Kind::public_internet || other.kind == Kind::public_internet) return true;
  if (kind == Kind::range || other.kind == Kind::range)
    return kind == other.kind && range.overlaps(other.range);
  return covers_name(other.name) || other.covers_name(name);
}

Target Target::parse(std::string_view text) {
  std::string_view rest = sys::trim(text);
  if (text.size() > kMaxTargetLength) refuse_target(text, "it is too long");
  if (rest.find('\0') != kNone) refuse_target(text, "it has a NUL");
  Target target;
  take_methods(text, rest, target);
  take_scheme(text, rest, target);
  const bool is_url = target.scheme == Scheme::http || target.scheme == Scheme::https;
  const auto host = parse_host_pattern(take_host(rest, is_url));
  if (!host) refuse_target(text, "its host must be a name, *.NAME, an address or a CIDR range");
  target.host = *host;

  const std::string_view port = rest.substr(0, rest.find('/'));
  if (port.starts_with(':')) target.ports = parse_ports(port.substr(1));
  if (!port.empty() && !target.ports)
    refuse_target(text, "its port must be from 1 to 65535, FIRST-LAST or *");
  rest.remove_prefix(port.size());

  if (rest.size() > 1) {
    const auto path = decode_plain_path(rest);
    if (!path || rest.find('?') != kNone)
      refuse_target(text, R"(its path may have no query, dot segment, "//", "\", ";" or encoded slash)");
    target.path = *path;
  }
  const bool is_opaque = target.scheme == Scheme::tcp || target.scheme == Scheme::passthrough;
  if (is_opaque && target.is_narrow())
    refuse_target(text, "methods and paths cannot be seen through tcp:// or passthrough://");
  if (target.scheme == Scheme::tcp && !target.ports) refuse_target(text, "tcp:// needs a port");
  return target;
}

bool Target::covers_path(std::string_view decoded) const {
  if (path.find('*') != kNone) return matches_glob(path, decoded);
  // The path itself and all below it, by whole segments.
  return path.empty() || (decoded.starts_with(path) && (decoded.size() == path.size() ||
                                                        path.ends_with('/') || decoded[path.size()] == '/'));
}

std::optional<std::string> decode_plain_path(std::string_view encoded) {
  if (!encoded.starts_with('/') || encoded.find('#') != kNone) return std::nullopt;
  std::string path;
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    char byte = encoded[i];
    if (byte == '%') {
      const auto decoded = sys::from_hex(sys::to_lower(encoded.substr(i + 1, 2))).value_or("");
      // An encoded percent sign is what a server that decodes twice needs.
      if (decoded.size() != 1 || decoded.find_first_of("/%?#") != kNone) return std::nullopt;
      byte = decoded[0];
      i += 2;
    }
    const auto code = static_cast<unsigned char>(byte);
    // The last two begin only overlong UTF-8.
    if (code < ' ' || byte == '\\' || byte == ';' || code == 0xc0 || code == 0xc1) return std::nullopt;
    path.push_back(byte);
  }
  const auto is_dots = [](std::string_view segment) {
    return !segment.empty() && segment.find_first_not_of(". ") == kNone;
  };
  if (path.find("//") != kNone || std::ranges::any_of(sys::split(path, '/'), is_dots)) return std::nullopt;
  return path;
}

}  // namespace paddock::model
