#pragma once

#include <map>
#include <optional>
#include <string>

#include "egress/gateway/addresses.h"
#include "egress/gateway/certificates.h"
#include "egress/gateway/credentials.h"
#include "egress/gateway/judge.h"
#include "egress/gateway/resolver.h"
#include "http/relay/tls.h"
#include "sys/reactor.h"
#include "sys/workers.h"

namespace paddock::egress {

// What one tenant's sandboxes share in their gateway.
struct Commons {
  Commons(Loop& event_loop, Settings chosen, std::string roots, ControlChannel& server)
      : loop(event_loop),
        reactor(loop),
        settings(std::move(chosen)),
        proxy(ProxyUrl::parse(settings.proxy.value_or(""))),
        ceiling(RuleList::ceiling_of(settings)),
        fence(settings),
        resolver(loop, settings.resolvers),
        certificates(server),
        roots_(std::move(roots)) {}

  // Reading the roots takes tens of milliseconds, which a gateway that dials no TLS never spends.
  Task<const http::TlsClient*> tls_client() {
    if (!tls_client_) {
      co_await files.run([this] {
        if (!loaded_) loaded_.emplace(roots_);
      });
      tls_client_ = &*loaded_;
    }
    co_return tls_client_;
  }

  Loop& loop;
  sys::Reactor reactor;
  sys::Workers files{1};  // One, so that writes keep their order.
  const Settings settings;
  const std::optional<ProxyUrl> proxy;
  const RuleList ceiling;
  Fence fence;
  Resolver resolver;
  Certificates certificates;
  Secrets secrets;
  sys::Event log_grew;

 private:
  std::string roots_;
  std::optional<http::TlsClient> loaded_;  // The worker's, until the pointer is set.
  const http::TlsClient* tls_client_ = nullptr;
};

}  // namespace paddock::egress
