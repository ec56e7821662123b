#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "egress/authority.h"
#include "egress/protocol.h"
#include "egress/settings.h"
#include "sys/workers.h"

namespace paddock::egress {

// The server's side of egress: one jailed gateway for each tenant, started on demand and again if it ends.
// This keeps what each should know, so a new process begins with the same. Until then the sandboxes'
// sockets stay open here, and nobody reads them.
class Gateways {
 public:
  // Blocks, to read the roots to trust and the authority's file.
  Gateways(Loop& loop, sys::Workers& workers, const Settings& settings,
           const std::optional<fs::path>& authority_file);
  ~Gateways();

  Task<> stop() { return tasks_.stop(); }

  const std::string& authority_pem() const { return authority_.certificate_pem(); }
  // The roots that hosts are checked against.
  std::string trusted_roots_pem() const { return sys::read_file(sys::path_of(trust_)); }

  void attach(const std::string& tenant, PolicyChange sandbox, std::shared_ptr<const TapSockets> sockets);
  // These two ignore a sandbox that is not attached.
  void update(const std::string& tenant, PolicyChange sandbox);
  void detach(const std::string& tenant, const std::string& sandbox_id);
  void set_secret(const std::string& tenant, SecretChange change);
  // Returns when every change so far holds for open connections, and their log is here. A gateway that does
  // not confirm that is killed, which makes it true.
  Task<> sync(std::string tenant);
  Task<> sync_all();

  // What was last denied to an attached sandbox, or failed for it. `sync` first.
  std::optional<model::EgressEntry> last_refusal(const std::string& tenant, const std::string& id) const;

  model::EgressEntries take_log();
  Task<> wait_for_log();

 private:
  struct Tenant;

  Tenant& tenant_named(const std::string& name);
  Task<> keep_running(std::shared_ptr<Tenant> tenant);
  Task<> run_once(Tenant& tenant);
  Task<> listen(Tenant& tenant);
  void add_to_log(const std::string& tenant, model::EgressEntry entry);
  sys::Process launch(const sys::Fd& control, const sys::Fd& output) const;

  Loop& loop_;
  sys::Workers& workers_;
  Authority authority_;
  sys::Fd settings_;
  sys::Fd trust_;
  std::map<std::string, std::shared_ptr<Tenant>> tenants_;
  model::EgressEntries log_;
  sys::Event log_grew_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::egress
