#include "http/relay/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "sys/ip.h"
#include "sys/openssl.h"

namespace paddock::http {
namespace {

constexpr std::string_view kBothProtocols = "\x02h2\x08http/1.1";

const unsigned char* unsigned_data(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::shared_ptr<SSL_CTX> make_context(const SSL_METHOD* method) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(method), SSL_CTX_free);
  sys::require_openssl(context != nullptr, "set up TLS");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP's own framing shows a cut message, and many servers hang up without a farewell.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  // Otherwise a peer that sends only TLS's own messages would keep one read going for ever.
  SSL_CTX_clear_mode(context.get(), SSL_MODE_AUTO_RETRY);
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_default_read_buffer_len(context.get(), std::size_t{130} * 1024);
  SSL_CTX_set_ciphersuites(context.get(),
                           "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  return context;
}

TlsSession make_session(SSL_CTX* context) {
  TlsSession session(SSL_new(context));
  sys::require_openssl(session != nullptr, "begin a TLS session");
  return session;
}

int choose_protocol(SSL* /*session*/, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  const int result =
      SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size, unsigned_data(kBothProtocols),
                            kBothProtocols.size(), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

}  // namespace

void FreeTlsSession::operator()(ssl_st* session) const { SSL_free(session); }

std::string explain_failure(const TlsSession& session) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  if (const long result = SSL_get_verify_result(session.get()); result != X509_V_OK)
    return fmt::format("its certificate is not valid: {}", X509_verify_cert_error_string(result));
  return fmt::format("the TLS handshake failed: {}", reason != nullptr ? reason : "the peer hung up");
}

TlsServer::TlsServer() : context_(make_context(TLS_server_method())), key_(sys::make_private_key()) {
  SSL_CTX_set_options(context_.get(), SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_num_tickets(context_.get(), 0);
  SSL_CTX_set_alpn_select_cb(context_.get(), choose_protocol, nullptr);
}

std::string TlsServer::public_key_pem() const {
  return sys::write_pem([this](BIO* bio) { return PEM_write_bio_PUBKEY(bio, key_.get()); });
}

TlsServer::Certificate TlsServer::read_certificate(std::string_view pem) {
  return sys::read_pem(pem, PEM_read_bio_X509, X509_free, "read a certificate");
}

TlsSession TlsServer::accept_with(const Certificate& certificate) const {
  TlsSession session = make_session(context_.get());
  sys::require_openssl(SSL_use_cert_and_key(session.get(), certificate.get(), key_.get(), nullptr, 1) == 1,
                       "use a certificate");
  SSL_set_accept_state(session.get());
  return session;
}

TlsIdentity::TlsIdentity(std::string_view chain_pem, std::string_view key_pem)
    : context_(make_context(TLS_server_method())) {
  SSL_CTX* context = context_.get();
  SSL_CTX_set_num_tickets(context, 0);
  const sys::Bio chain = sys::read_from(chain_pem);
  const std::shared_ptr<X509> own(PEM_read_bio_X509(chain.get(), nullptr, nullptr, nullptr), X509_free);
  sys::require_openssl(own && SSL_CTX_use_certificate(context, own.get()) == 1, "read the certificate");
  while (X509* issuer = PEM_read_bio_X509(chain.get(), nullptr, nullptr, nullptr))
    SSL_CTX_add0_chain_cert(context, issuer);
  ERR_clear_error();
  const auto key = sys::read_pem(key_pem, PEM_read_bio_PrivateKey, EVP_PKEY_free, "read the key");
  sys::require_openssl(
      SSL_CTX_use_PrivateKey(context, key.get()) == 1 && SSL_CTX_check_private_key(context) == 1,
      "use the key with the certificate");
}

TlsSession TlsIdentity::accept() const {
  TlsSession session = make_session(context_.get());
  SSL_set_accept_state(session.get());
  return session;
}

TlsClient::TlsClient() : TlsClient("") { SSL_CTX_set_default_verify_paths(context_.get()); }

TlsClient::TlsClient(std::string_view trusted_pem) : context_(make_context(TLS_client_method())) {
  SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
  const sys::Bio source = sys::read_from(trusted_pem);
  // As in curl and browsers, a trusted certificate need not be a root.
  X509_STORE* store = SSL_CTX_get_cert_store(context_.get());
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  while (X509* certificate = PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr)) {
    X509_STORE_add_cert(store, certificate);
    X509_free(certificate);
  }
  ERR_clear_error();
}

TlsSession TlsClient::connect_to(const std::string& host, bool offer_http2) const {
  TlsSession session = connect_without_protocol(host);
  const std::string_view protocols = kBothProtocols.substr(offer_http2 ? 0 : 3);
  sys::require_openssl(SSL_set_alpn_protos(session.get(), unsigned_data(protocols), protocols.size()) == 0,
                       "offer HTTP");
  return session;
}

TlsSession TlsClient::connect_without_protocol(const std::string& host) const {
  TlsSession session = make_session(context_.get());
  SSL* ssl = session.get();
  SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const bool named =
      sys::IpAddress::parse(host)
          ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1
          : SSL_set1_host(ssl, host.c_str()) == 1 && SSL_set_tlsext_host_name(ssl, host.c_str()) == 1;
  sys::require_openssl(named, "name a TLS server");
  SSL_set_connect_state(ssl);
  return session;
}

}  // namespace paddock::http
