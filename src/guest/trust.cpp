#include "guest/trust.h"

#include <fcntl.h>

#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>

#include "guest/boot.h"
#include "sys/error.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

constexpr const char* kBundleFile = "/etc/ssl/certs/ca-certificates.crt";
constexpr const char* kCertificateFile = "/run/trust/paddock.crt";
constexpr const char* kJavaStoreFile = "/run/trust/cacerts.jks";
constexpr const char* kChromiumPolicyFile = "/run/trust/chromium.json";

sys::Fd open_for_all(const fs::path& path, int flags = 0) {
  fs::create_directories(path.parent_path());
  return sys::open_file(path, O_WRONLY | O_CREAT | flags, 0644);
}

// Each certificate's base64, on one line.
std::vector<std::string> certificates_in(std::string_view pem) {
  std::vector<std::string> found;
  bool inside = false;
  for (const std::string_view line : sys::split(pem, '\n')) {
    if (line.starts_with("-----")) {
      inside = line.starts_with("-----BEGIN CERTIFICATE");
      if (inside) found.emplace_back();
    } else if (inside) {
      found.back().append(sys::trim(line));
    }
  }
  std::erase_if(found,
                [](const std::string& text) { return text.size() % 4 != 0 || !sys::is_word(text, "+/="); });
  return found;
}

std::string big_endian(std::uint64_t value, int width) {
  std::string bytes;
  while (width-- > 0) bytes.push_back(static_cast<char>(value >> (8 * width)));
  return bytes;
}

// In Java's JKS format, whose final digest is read only by those who give a password.
std::string java_store_head(std::uint32_t entries) {
  return big_endian(0xfeedfeed, 4) + big_endian(2, 4) + big_endian(entries, 4);
}

std::string java_store_entry(std::uint32_t number, const std::string& base64) {
  namespace iterators = boost::archive::iterators;
  using Decoder =
      iterators::transform_width<iterators::binary_from_base64<std::string::const_iterator>, 8, 6>;
  std::string der(Decoder(base64.begin()), Decoder(base64.end()));
  der.resize((base64.find_last_not_of('=') + 1) * 6 / 8);
  const auto text = [](const std::string& value) { return big_endian(value.size(), 2) + value; };
  constexpr int kTrustedCertificate = 2;
  return big_endian(kTrustedCertificate, 4) + text(std::to_string(number)) + big_endian(0, 8) +
         text("X.509") + big_endian(der.size(), 4) + der;
}

void write_at_start(const sys::Fd& file, std::string_view content) {
  sys::check(::pwrite(file.get(), content.data(), content.size(), 0), "trust the gateway");
}

}  // namespace

Trust::Trust()
    : bundle_(open_for_all(kBundleFile, O_APPEND)),
      certificate_(open_for_all(kCertificateFile)),
      java_store_(open_for_all(kJavaStoreFile)),
      chromium_policy_(open_for_all(kChromiumPolicyFile)) {
  // It stays in the bundle when a package makes that again.
  link_to(kCertificateFile, "/usr/local/share/ca-certificates/paddock.crt");
  for (const char* browser : {"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"})
    link_to(kChromiumPolicyFile, fs::path(browser) / "policies/managed/paddock.json");
  std::string entries;
  for (const std::string& root : certificates_in(sys::read_file(kBundleFile))) {
    entries += java_store_entry(java_entries_++, root);
    bundled_at_boot_.insert(std::hash<std::string>()(root));
  }
  sys::write_all(java_store_.get(), java_store_head(java_entries_) + entries, kJavaStoreFile);
}

void Trust::add(const std::string& certificate_pem) {
  if (certificate_pem == added_) return;
  const std::string base64 = certificates_in(certificate_pem).at(0);
  if (!bundled_at_boot_.contains(std::hash<std::string>()(base64)))
    sys::write_all(bundle_.get(), "\n" + certificate_pem, kBundleFile);
  sys::write_all(certificate_.get(), certificate_pem, kCertificateFile);
  sys::write_all(java_store_.get(), java_store_entry(java_entries_++, base64), kJavaStoreFile);
  write_at_start(java_store_, java_store_head(java_entries_));
  // Padded, as it may be written over a longer one.
  write_at_start(chromium_policy_,
                 fmt::format("{:<1024}", fmt::format(R"({{"CACertificates":["{}"]}})", base64)));
  added_ = certificate_pem;
}

model::Environment Trust::variables() {
  return {{"SSL_CERT_FILE", kBundleFile},
          {"REQUESTS_CA_BUNDLE", kBundleFile},
          {"CURL_CA_BUNDLE", kBundleFile},
          {"AWS_CA_BUNDLE", kBundleFile},
          {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", kBundleFile},
          {"NODE_EXTRA_CA_CERTS", kCertificateFile},
          {"DENO_CERT", kCertificateFile},
          {"JAVA_TOOL_OPTIONS", fmt::format("-Djavax.net.ssl.trustStore={}", kJavaStoreFile)}};
}

}  // namespace paddock::guest
