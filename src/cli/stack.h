#pragma once

#include <memory>

#include "api/native/api.h"
#include "cli/config.h"
#include "node/local_node.h"

namespace paddock::cli {

// A whole single-machine server. The members, in order, are the architecture.
class Stack {
 public:
  // `state` is a folder that this process has to itself.
  Stack(Loop& loop, const Config& config, const fs::path& state);

  // Takes over what an earlier server left. Call `stop` afterwards, even if this fails.
  Task<> start(std::string api_key);
  Task<> stop();

  http::Server& http() { return http_; }

 private:
  sys::Workers workers_;
  std::unique_ptr<store::Database> database_;
  store::Store store_;
  std::unique_ptr<engine::Engine> engine_;
  node::LocalNode node_;
  control::Services services_;
  api::native::Api api_;
  http::Server http_;
};

}  // namespace paddock::cli
