#include "model/state.h"

namespace paddock::model {

std::string verb_of(OperationKind kind) {
  const std::string_view noun = is_of_volume(kind) ? "_volume" : "_sandbox";
  std::string name(sys::name_of(kind));
  return name.erase(name.find(noun), noun.size());
}

std::optional<Transition> transition_of(OperationKind kind, SandboxState from, bool with_memory) {
  using enum SandboxState;
  using enum OperationKind;
  const auto go = [from](SandboxState through, SandboxState to,
                         std::initializer_list<SandboxState> sources) -> std::optional<Transition> {
    if (from == to) return Transition{to, to};
    if (std::ranges::find(sources, from) == sources.end()) return std::nullopt;
    return Transition{through, to};
  };
  if (from == creating || from == deleting) return std::nullopt;

  const bool boots_instead = from == suspended && !with_memory;
  switch (kind) {
    case pause_sandbox:
      return go(pausing, paused, {running});
    case resume_sandbox:
      return go(resuming, running, {paused});
    case suspend_sandbox:
      return go(suspending, suspended, {running, paused});
    case restore_sandbox:
      return go(boots_instead ? starting : restoring, running, {suspended});
    case wake_sandbox:
      if (from == stopped || boots_instead) return Transition{starting, running};
      return go(from == paused ? resuming : restoring, running, {paused, suspended});
    case start_sandbox:
      if (boots_instead) return Transition{starting, running};
      return go(starting, running, {stopped, failed});
    case stop_sandbox:
    case kill_sandbox:
      return go(stopping, stopped, {running, paused, suspended, failed});
    case rollback_sandbox:
      return Transition{restoring, running};
    case fork_sandbox:
      if (from == stopped || from == failed) return std::nullopt;
      return Transition{from, from};
    default:
      return Transition{from, from};
  }
}

}  // namespace paddock::model
