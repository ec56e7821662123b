#include "http/relay/opening.h"

#include <set>

#include "sys/text.h"

namespace paddock::http {
namespace {

constexpr std::size_t kMaxOpening = std::size_t{64} * 1024;
constexpr unsigned kHandshakeRecord = 22;
constexpr unsigned kClientHello = 1;
constexpr unsigned kServerNameExtension = 0;
constexpr unsigned kEncryptedHelloExtension = 0xfe0d;
constexpr unsigned kEncryptedNameExtension = 0xffce;  // Its forerunner.

// Reads TLS's big-endian numbers and length-prefixed fields. Past the end it gives zeros, and says so.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view bytes(std::size_t count) {
    overran_ = overran_ || count > rest_.size();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::size_t number(std::size_t width) {
    std::size_t value = 0;
    for (const unsigned char byte : bytes(width)) value = value << 8 | byte;
    return value;
  }

  std::string_view field(std::size_t length_width) { return bytes(number(length_width)); }
  bool has_more() const { return !rest_.empty(); }
  bool overran() const { return overran_; }
  bool read_exactly() const { return !overran_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

Opening read_hello(std::string_view body) {
  Opening malformed{.kind = Opening::Kind::malformed_tls};
  Opening opening{.kind = Opening::Kind::tls};
  FieldReader hello(body);
  hello.bytes(2 + 32);  // The version and the random.
  hello.field(1);       // The session.
  hello.field(2);       // The ciphers.
  hello.field(1);       // The compression methods.
  FieldReader extensions(hello.has_more() ? hello.field(2) : "");
  for (std::set<std::size_t> seen; extensions.has_more();) {
    const std::size_t type = extensions.number(2);
    FieldReader extension(extensions.field(2));
    // Given two, servers differ on which counts.
    if (!seen.insert(type).second) return malformed;
    if (type == kEncryptedHelloExtension || type == kEncryptedNameExtension) opening.hides_name = true;
    if (type != kServerNameExtension) continue;
    FieldReader names(extension.field(2));
    const bool is_host_name = names.number(1) == 0;
    opening.server_name = names.field(2);
    if (!is_host_name || !names.read_exactly() || !extension.read_exactly()) return malformed;
  }
  return hello.read_exactly() && extensions.read_exactly() ? opening : malformed;
}

Opening read_tls(std::string_view bytes) {
  std::string handshake;
  for (FieldReader records(bytes); records.has_more();) {
    if (records.number(1) != kHandshakeRecord) return {.kind = Opening::Kind::malformed_tls};
    records.bytes(2);
    const std::string_view fragment = records.field(2);
    if (records.overran()) break;
    FieldReader message(handshake.append(fragment));
    if (fragment.empty() || message.number(1) != kClientHello) return {.kind = Opening::Kind::malformed_tls};
    const std::string_view body = message.field(3);
    if (message.overran()) continue;
    // A second message in the same record could be a second hello.
    return message.has_more() ? Opening{.kind = Opening::Kind::malformed_tls} : read_hello(body);
  }
  return {.kind = bytes.size() < kMaxOpening ? Opening::Kind::incomplete : Opening::Kind::malformed_tls};
}

}  // namespace

Opening Opening::of(std::string_view bytes) {
  if (bytes.empty()) return {};
  const auto byte = [bytes](std::size_t i) { return static_cast<unsigned char>(bytes[i]); };
  const bool is_record_type = byte(0) >= 20 && byte(0) <= 24;
  if (is_record_type && bytes.size() < 2) return {};
  if (is_record_type && byte(1) == 3) return read_tls(bytes);
  if (byte(0) >= 0x80) {  // A hello in SSL 2's form, which some servers still take.
    if (bytes.size() < 4) return {};
    return {.kind = byte(2) == kClientHello && byte(3) == 3 ? Kind::malformed_tls : Kind::other};
  }

  // Servers skip blank lines, and some take any spacing and any case.
  const std::string_view text = bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  const std::string_view line = text.substr(0, text.find('\n'));
  const std::string_view method = line.substr(0, line.find_first_of(" \t\v\f\r"));
  if (!sys::is_word(method, "!#$%&'*+-.^_`|~") || line.find('\0') != std::string_view::npos)
    return {.kind = Kind::other};
  const std::string_view target = sys::trim(line.substr(method.size()));
  const bool is_version_0_9 =
      method == "GET" && (target.starts_with('/') || target.find("://") != std::string_view::npos);
  const bool is_whole = line.size() < text.size();
  if ((is_whole && (is_version_0_9 || sys::to_lower(target).find("http/") != std::string::npos)) ||
      bytes.size() >= kMaxOpening)
    return {.kind = Kind::http};
  return {.kind = is_whole ? Kind::other : Kind::incomplete};
}

}  // namespace paddock::http
