#include "api/e2b/routes.h"

namespace paddock::api::e2b {
namespace {

Task<http::Response> get_health(const Call& /*call*/) { co_return no_content(); }

}  // namespace

std::span<const Route> sandbox_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({{"GET", "/health", Credential::none, get_health}});
  return kRoutes;
}

}  // namespace paddock::api::e2b
