#include "cli/commands.h"

namespace paddock::cli {

Task<> copy_in(Context& /*context*/, ApiClient& /*api*/, std::string /*sandbox_id*/,
               std::vector<std::string> /*copies*/) {
  co_return;
}

Task<int> execute(Context& /*context*/, GuestCommand /*options*/) { co_return kOwnFailure; }

}  // namespace paddock::cli
