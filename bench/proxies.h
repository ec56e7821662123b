#pragma once

#include <string>
#include <vector>

#include "sys/process.h"

namespace paddock::bench {

// An HTTPS origin on loopback, and Squid and HAProxy before it. Like the gateway, each has one thread,
// decrypts, checks the host, and encrypts again to an origin whose certificate it verifies.
class Proxies {
 public:
  static constexpr const char* kHost = "localhost";
  static constexpr int kOriginPort = 8443;
  static constexpr int kSquidPort = 8444;  // The origin's too, but connections to it are redirected.
  static constexpr int kHaproxyPort = 8445;

  // The gateway's server needs the origin's authority before anything runs.
  static void make_authority(const fs::path& folder);

  explicit Proxies(const fs::path& authority_folder);
  Proxies(const Proxies&) = delete;
  Proxies& operator=(const Proxies&) = delete;
  ~Proxies();

  pid_t squid() const { return squid_.pid(); }
  pid_t haproxy() const { return haproxy_.pid(); }

 private:
  sys::TemporaryFolder folder_;
  sys::Process origin_;
  sys::Process squid_;
  sys::Process haproxy_;
};

}  // namespace paddock::bench
