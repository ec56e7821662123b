#pragma once

#include <memory>
#include <string>
#include <string_view>

struct ssl_st;
struct ssl_ctx_st;
struct x509_st;
struct evp_pkey_st;

namespace paddock::http {

struct FreeTlsSession {
  void operator()(ssl_st* session) const;
};
using TlsSession = std::unique_ptr<ssl_st, FreeTlsSession>;

// Why the handshake that has just failed did.
std::string explain_failure(const TlsSession& session);

// Accepts TLS under any number of certificates, all for one key that never leaves this object.
class TlsServer {
 public:
  using Certificate = std::shared_ptr<x509_st>;

  TlsServer();

  std::string public_key_pem() const;
  static Certificate read_certificate(std::string_view pem);
  // It offers HTTP/2 and HTTP/1.1.
  TlsSession accept_with(const Certificate& certificate) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
  std::shared_ptr<evp_pkey_st> key_;
};

// Accepts TLS, for HTTP/1.1, under one certificate.
class TlsIdentity {
 public:
  // The chain begins with the server's own. Throws unless the key is for that.
  TlsIdentity(std::string_view chain_pem, std::string_view key_pem);

  TlsSession accept() const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

// Connects only to a server whose certificate is trusted, current, and for the name.
class TlsClient {
 public:
  // Trusts what the system does, or SSL_CERT_FILE. It blocks.
  TlsClient();
  explicit TlsClient(std::string_view trusted_pem);

  // `host` is a name or an address.
  TlsSession connect_to(const std::string& host, bool offer_http2) const;
  // For what is not HTTP.
  TlsSession connect_without_protocol(const std::string& host) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace paddock::http
