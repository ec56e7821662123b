#include "model/sandbox.h"

#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::model {

namespace {

Needs gather_needs(const std::string& tenant, const SavedState* saved, const Origin* origin) {
  Needs needs{.tenant = tenant};
  if (saved != nullptr) needs.manifest = saved->manifest;
  for (const Origin* beneath : {saved != nullptr ? &saved->origin : nullptr, origin}) {
    if (beneath != nullptr && beneath->image) needs.pins.push_back(*beneath->image);
    if (beneath != nullptr && beneath->boot) needs.pins.push_back(*beneath->boot);
  }
  return needs;
}

// The action that makes it run again, if there is one to suggest.
std::string_view remedy_for(SandboxState state) {
  using enum SandboxState;
  if (state == stopping || state == stopped) return "start";
  return state == pausing || state == paused || state == suspending || state == suspended ? "wake" : "";
}

}  // namespace

std::string compact_id(std::string sandbox_id) {
  std::erase_if(sandbox_id, [](char c) { return c == '_' || c == '-'; });
  return sandbox_id;
}

std::optional<std::string> parse_sandbox_id(std::string_view text) {
  if (!text.starts_with("sbx")) return std::nullopt;
  const std::string rest = sys::to_lower(text.substr(3));
  if (sys::is_id(rest, "_") || sys::is_id(rest, "-")) return "sbx_" + rest.substr(1);
  const std::optional<std::string> bytes = rest.size() == 32 ? sys::from_hex(rest) : std::nullopt;
  return bytes ? std::optional("sbx_" + sys::format_uuid(*bytes)) : std::nullopt;
}

Needs needs_of(const Sandbox& sandbox) {
  return gather_needs(sandbox.tenant, sandbox.saved ? &*sandbox.saved : nullptr, &sandbox.placement.origin);
}

Needs needs_of(const Snapshot& snapshot) { return gather_needs(snapshot.tenant, &snapshot.state, nullptr); }

Error not_running(std::string_view sandbox_id, SandboxState state, const std::optional<Failure>& failure) {
  const std::string_view remedy = remedy_for(state);
  std::string why = fmt::format("is {}", sys::name_of(state));
  if (!remedy.empty()) why += fmt::format(" (`paddock {} {}` makes it run)", remedy, sandbox_id);
  if (state == SandboxState::failed && failure)
    why = fmt::format("has failed ({}): {}", sys::name_of(failure->reason), failure->message);
  Error error = Error(ErrorKind::conflict, "sandbox {} {}", sandbox_id, why)
                    .with("reason", "sandbox_not_running")
                    .with("state", std::string(sys::name_of(state)));
  if (remedy.empty()) return error;
  return std::move(error).with("wake", fmt::format("POST /v1/sandboxes/{}:{}", sandbox_id, remedy));
}

}  // namespace paddock::model
