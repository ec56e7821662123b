#include "egress/authority.h"

#include <openssl/x509v3.h>

#include "model/target.h"
#include "sys/ids.h"
#include "sys/openssl.h"

namespace paddock::egress {
namespace {

constexpr long kSecondsInDay = 24L * 60 * 60;

struct CertificateSpec {
  std::string common_name;
  long days_back;  // A guest's clock is behind from a pause until it is set.
  long days_ahead;
  std::vector<std::pair<int, std::string>> extensions;
};

// With no issuer it signs itself. It has all that strict verifiers ask for, such as Python's from 3.13.
std::shared_ptr<X509> make_certificate(CertificateSpec spec, EVP_PKEY* subject, X509* issuer,
                                       EVP_PKEY* signer) {
  std::shared_ptr<X509> owner(X509_new(), X509_free);
  X509* certificate = owner.get();
  sys::require_openssl(certificate != nullptr, "make a certificate");
  if (issuer == nullptr) issuer = certificate;
  const std::uint64_t serial = std::stoull(sys::random_hex(8), nullptr, 16) >> 1 | 1;
  bool made = X509_set_version(certificate, X509_VERSION_3) == 1 &&
              ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) == 1 &&
              X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                         reinterpret_cast<const unsigned char*>(spec.common_name.c_str()), -1,
                                         -1, 0) == 1 &&
              X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) == 1 &&
              X509_gmtime_adj(X509_getm_notBefore(certificate), -spec.days_back * kSecondsInDay) != nullptr &&
              X509_gmtime_adj(X509_getm_notAfter(certificate), spec.days_ahead * kSecondsInDay) != nullptr &&
              X509_set_pubkey(certificate, subject) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  spec.extensions.emplace_back(NID_subject_key_identifier, "hash");
  spec.extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  for (const auto& [id, value] : spec.extensions) {
    X509_EXTENSION* extension = made ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()) : nullptr;
    made = extension != nullptr && X509_add_ext(certificate, extension, -1) == 1;
    X509_EXTENSION_free(extension);
  }
  sys::require_openssl(made && X509_sign(certificate, signer, EVP_sha256()) > 0, "make a certificate");
  return owner;
}

std::string pem_of(const std::shared_ptr<X509>& certificate) {
  return sys::write_pem([&](BIO* bio) { return PEM_write_bio_X509(bio, certificate.get()); });
}

}  // namespace

Authority::Authority(const std::optional<fs::path>& file) {
  if (const auto text = file ? sys::read_file_if_exists(*file) : std::nullopt) {
    const std::string action = fmt::format("read {} (remove it for a new one)", file->native());
    key_ = sys::read_pem(*text, PEM_read_bio_PrivateKey, EVP_PKEY_free, action);
    certificate_ = sys::read_pem(*text, PEM_read_bio_X509, X509_free, action);
  } else {
    key_ = sys::make_private_key();
    const CertificateSpec spec{.common_name = "Paddock egress gateway " + sys::random_hex(4),
                               .days_back = 365,
                               .days_ahead = 30L * 365,
                               .extensions = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                              {NID_key_usage, "critical,keyCertSign,cRLSign"}}};
    certificate_ = make_certificate(spec, key_.get(), nullptr, key_.get());
    const auto write_key = [this](BIO* bio) {
      return PEM_write_bio_PrivateKey(bio, key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
    };
    if (file) sys::replace_file(*file, pem_of(certificate_) + sys::write_pem(write_key));
  }
  certificate_pem_ = pem_of(certificate_);
}

std::string Authority::sign(const std::string& host, std::string_view public_key_pem) {
  const bool is_address = sys::IpAddress::parse(host).has_value();
  if ((!is_address && model::parse_host_name(host) != host) || public_key_pem.size() > 256)
    throw Error(ErrorKind::protocol, "cannot sign a certificate for {}", sys::quote(host));
  if (public_key_pem != last_subject_pem_ || !last_subject_) {
    last_subject_ = sys::read_pem(public_key_pem, PEM_read_bio_PUBKEY, EVP_PKEY_free, "read a gateway's key");
    last_subject_pem_ = public_key_pem;
  }
  const CertificateSpec spec{.common_name = host.size() <= 64 ? host : "Paddock",
                             .days_back = 90,
                             .days_ahead = 30,
                             .extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                                            {NID_key_usage, "critical,digitalSignature"},
                                            {NID_ext_key_usage, "serverAuth"},
                                            {NID_subject_alt_name, (is_address ? "IP:" : "DNS:") + host}}};
  return pem_of(make_certificate(spec, last_subject_.get(), certificate_.get(), key_.get()));
}

}  // namespace paddock::egress
