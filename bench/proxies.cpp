#include "proxies.h"

#include <thread>

#include "sys/ids.h"
#include "sys/socket.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr const char* kNginxConfig = R"(
daemon off; master_process off; pid {0}/nginx.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 100000000;
  server {{
    listen 127.0.0.1:8443 ssl http2 backlog=4096; listen 127.0.0.1:8444 ssl backlog=4096;
    ssl_certificate {0}/host.pem; ssl_certificate_key {0}/host.pem; ssl_protocols TLSv1.2 TLSv1.3;
    root {0};
    location /small/ {{ return 200 "{1}"; }}
  }}
}})";

// It bumps at the client's hello and keeps certificates in memory, which are its quickest ways.
constexpr const char* kSquidConfig = R"(
http_port 127.0.0.1:3128
https_port 127.0.0.1:3129 intercept ssl-bump tls-cert={0}/authority.pem generate-host-certificates=on
sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={0}/authority.pem
acl hello at_step SslBump1
acl allowed dstdomain localhost
ssl_bump peek hello
ssl_bump bump all
http_access allow allowed
http_access allow CONNECT
cache deny all
read_ahead_gap 256 KB
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname bench
max_filedescriptors 8192
)";

constexpr const char* kHaproxyConfig = R"(
global
  nbthread 1
  maxconn 2048
  tune.bufsize 65536
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
  ssl-default-server-ciphersuites TLS_AES_128_GCM_SHA256
  ssl-default-bind-options no-tls-tickets
  tune.ssl.cachesize 0
defaults
  mode http
  timeout connect 10s
  timeout client 1m
  timeout server 1m
  http-reuse always
frontend in
  bind 127.0.0.1:8445 ssl crt {0}/host.pem alpn h2,http/1.1
  http-request deny unless {{ req.hdr(host),field(1,:) -i localhost }}
  use_backend two if {{ fc_http_major 2 }}
  default_backend one
backend one
  server origin 127.0.0.1:8443 ssl verify required ca-file {0}/authority.pem sni str(localhost)
backend two
  server origin 127.0.0.1:8443 ssl verify required ca-file {0}/authority.pem sni str(localhost) alpn h2
)";

// One file with the key and the certificate.
void make_certificate(const fs::path& file, std::vector<std::string> options) {
  for (const std::string_view word :
       sys::split("-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -x509 -keyout - -out -", ' '))
    options.emplace_back(word);
  options.insert(options.begin(), {"openssl", "req"});
  const std::string output = sys::run_program(options);
  sys::write_file(file, output.substr(output.find("-----BEGIN")), 0644);
}

// Squid runs as a user of its own, who must be able to read it.
fs::path prepared(const fs::path& folder, const fs::path& authority_folder) {
  fs::permissions(folder, fs::perms(0755));
  fs::copy_file(authority_folder / "authority.pem", folder / "authority.pem");
  make_certificate(folder / "host.pem",
                   {"-subj", "/CN=localhost", "-CA", folder / "authority.pem", "-addext",
                    "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"});
  sys::write_file(folder / "large", sys::random_bytes(16 * kMiB), 0644);
  sys::write_file(folder / "nginx.conf",
                  fmt::format(fmt::runtime(kNginxConfig), folder.native(), std::string(1024, 'x')));
  sys::write_file(folder / "squid.conf", fmt::format(fmt::runtime(kSquidConfig), folder.native()), 0644);
  sys::write_file(folder / "haproxy.conf", fmt::format(fmt::runtime(kHaproxyConfig), folder.native()));
  return folder;
}

sys::Process start_and_wait(const std::vector<std::string>& argv, int port) {
  sys::Process process = sys::spawn(argv, {-1, -1, STDERR_FILENO});
  for (const Deadline deadline = after(20s);; std::this_thread::sleep_for(50ms)) {
    try {
      sys::connect_tcp("127.0.0.1", std::to_string(port), 1s);
      return process;
    } catch (const Error&) {
      if (Clock::now() > deadline) throw;
    }
  }
}

}  // namespace

void Proxies::make_authority(const fs::path& folder) {
  sys::make_private_directory(folder);
  make_certificate(folder / "authority.pem", {"-subj", "/CN=bench"});
}

Proxies::Proxies(const fs::path& authority_folder)
    : folder_(fs::temp_directory_path() / sys::make_id("paddock-bench-")),
      origin_(start_and_wait({"nginx", "-c", prepared(folder_.path(), authority_folder) / "nginx.conf"},
                             kOriginPort)),
      squid_(start_and_wait({"squid", "-N", "-f", folder_.path() / "squid.conf"}, 3128)),
      haproxy_(start_and_wait({"haproxy", "-q", "-f", folder_.path() / "haproxy.conf"}, kHaproxyPort)) {
  sys::run_program(
      {"nft",
       "table ip squid { chain out { type nat hook output priority -100; meta skuid 0 tcp dport 8444 "
       "redirect to :3129; }; }"});
}

Proxies::~Proxies() {
  try {
    sys::run_program({"nft", "delete table ip squid"});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it goes with the benchmark's namespace.
  }
}

}  // namespace paddock::bench
