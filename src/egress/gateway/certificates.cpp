#include "egress/gateway/certificates.h"

namespace paddock::egress {
namespace {

constexpr std::size_t kMaxCertificates = 4096;
constexpr auto kRenewAfter = 24h;

}  // namespace

bool Certificates::has(const std::string& host) const {
  const auto found = issued_.find(host);
  return found != issued_.end() && sys::now() < found->second.at + kRenewAfter;
}

Task<http::TlsSession> Certificates::accept_as(std::string host, Deadline deadline) {
  if (!tls_) public_key_ = tls_.emplace().public_key_pem();
  for (;;) {
    if (!has(host)) {
      if (issued_.size() >= kMaxCertificates)
        issued_.erase(
            std::ranges::min_element(issued_, {}, [](const auto& entry) { return entry.second.at; }));
      issued_[host] = {nullptr, sys::now()};
      server_.send(FromGateway{.sign = Signing{host, public_key_}});
    }
    if (const auto& certificate = issued_[host].certificate) co_return tls_->accept_with(certificate);
    co_await arrived_.wait_for("a certificate", deadline);
  }
}

void Certificates::take(const Signing& signed_for_host) {
  if (const auto found = issued_.find(signed_for_host.host); found != issued_.end())
    found->second.certificate = http::TlsServer::read_certificate(signed_for_host.pem);
  arrived_.notify();
}

}  // namespace paddock::egress
