#pragma once

#include <memory>
#include <thread>

#include "api/e2b/api.h"
#include "api/e2b/proxy.h"
#include "api/ingress/ingress.h"
#include "api/mcp/endpoint.h"
#include "api/native/api.h"
#include "cli/context.h"
#include "node/engine_choice.h"
#include "node/local_node.h"

namespace paddock::cli {

// What this host offers to run VMs with.
struct Platform {
  // `state_folder` is one that this process has to itself. It may try engines, and shows its progress.
  Task<> discover(Context& context, const Config& config, fs::path state_folder);

  bool fell_back_to_emulation() const {
    return !choice.passed_over.empty() && choice.engine->name() == engine::kQemuEmulated;
  }

  sys::Workers workers{std::clamp(std::thread::hardware_concurrency(), 8U, 16U)};
  fs::path state;
  node::Settings settings;
  node::EngineChoice choice;
  std::string why_no_cgroups;
};

// A whole single-machine server. The members, in order, are the architecture.
class Stack {
 public:
  Stack(Loop& loop, const Config& config, Platform& platform);

  // Takes over what an earlier server left. Call `stop` afterwards, even if this fails.
  Task<> start(std::string api_key);
  Task<> stop();
  // For a server too brief to have done its housekeeping.
  Task<> stop_and_tidy();

  http::Server& http() { return http_; }
  void set_ingress(control::IngressSettings settings) { services_.ports.settings = std::move(settings); }
  void set_origins(std::vector<std::string> origins) { mcp_.set_origins(std::move(origins)); }

 private:
  Task<> stop_services();
  Task<> collect_garbage();

  Platform& platform_;
  std::unique_ptr<store::Database> database_;
  store::Store store_;
  node::LocalNode node_;
  control::Services services_;
  api::native::Api api_;
  api::mcp::Endpoint mcp_;
  api::e2b::Api e2b_;
  api::ingress::Ingress ingress_;
  api::e2b::Proxy proxy_;
  http::Server http_;
  bool has_started_ = false;
};

}  // namespace paddock::cli
