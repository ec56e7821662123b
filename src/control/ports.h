#pragma once

#include "control/commons.h"
#include "control/sandbox_tokens.h"
#include "model/port.h"

namespace paddock::control {

// How clients reach the server, which decides the URLs of guests' ports.
struct IngressSettings {
  std::string domain = "localhost";
  bool is_https = false;
  std::string port;  // Empty if it is the scheme's own.
  bool allows_public = false;
  std::string public_url;  // Of the API. Empty unless the operator has set it.
};

struct PortAddress {
  std::string sandbox_id;
  std::uint16_t port = 0;
};

// From the first label of a host name, such as "8000-sbx-UUID". Empty for any other name.
std::optional<PortAddress> port_address_in(std::string_view host);

struct PortLink {
  std::string token;
  Time expires_at;
};

// One client's right to a port, as it stood when it was checked.
struct Admission {
  std::string tenant;
  PortAddress address;
  std::string key_id;  // Behind its link. Empty if it needed none.
  Time expires_at = Time::max();
  std::int64_t closings = 0;
  std::string token;
};

// Who may reach guests' ports through the ingress.
class Ports {
 public:
  Ports(Commons& commons, const Keys& keys, const SandboxTokens& tokens, const std::string& signing_secret)
      : commons_(commons), keys_(keys), tokens_(tokens), signing_secret_(signing_secret) {}

  // Before the first request.
  IngressSettings settings;

  // What follows a port's own label in its URL, with the server's port unless that is the scheme's.
  std::string domain() const;
  std::string url_of(const PortAddress& address) const;

  Task<model::Exposure> expose(const model::IdempotencyKey& key, const PortAddress& address,
                               model::Visibility visibility);
  Task<std::vector<model::Exposure>> list(const std::string& tenant, const std::string& sandbox_id);
  Task<PortLink> make_link(const std::string& tenant, const std::string& key_id, const PortAddress& address,
                           Duration life);

  // With the first of `tokens` that is good: a link's, or the sandbox's own. The error does not tell whether
  // the sandbox exists, unless it is meant to be public.
  Task<Admission> admit(const PortAddress& address, const std::vector<std::string>& tokens);
  // Returns soon after the link has expired or been revoked, or the port has been closed or made private.
  Task<> wait_until_ended(const Admission& admission);

 private:
  Task<model::Exposure> exposure_of(const PortAddress& address);
  Task<std::string> change(const model::IdempotencyKey& key, const PortAddress& address,
                           model::Visibility visibility);
  std::string token_for(const Admission& admission) const;
  std::optional<Admission> claimed_by(const std::string& token, Admission claimed) const;
  bool holds(const Admission& admission, const model::Exposure& exposure) const;

  Commons& commons_;
  const Keys& keys_;
  const SandboxTokens& tokens_;
  const std::string& signing_secret_;
  std::uint64_t changes_ = 0;
};

}  // namespace paddock::control
