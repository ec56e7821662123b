#include "model/sandbox.h"

namespace paddock::model {

Error not_running(std::string_view sandbox_id, SandboxState state, const std::optional<Failure>& failure) {
  const std::string why =
      state == SandboxState::failed && failure
          ? fmt::format("has failed ({}): {}", sys::name_of(failure->reason), failure->message)
          : fmt::format("is {}", sys::name_of(state));
  return Error(ErrorKind::conflict, "sandbox {} {}", sandbox_id, why)
      .with("reason", "sandbox_not_running")
      .with("state", std::string(sys::name_of(state)));
}

}  // namespace paddock::model
