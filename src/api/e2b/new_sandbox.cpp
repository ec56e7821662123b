#include "api/e2b/new_sandbox.h"

#include <boost/algorithm/string/erase.hpp>

#include "api/e2b/egress.h"
#include "api/e2b/snapshot_names.h"
#include "api/e2b/template_names.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::size_t kMaxTlsPorts = 128;

// NOLINTBEGIN(readability-identifier-naming)
struct InboundOptions {
  bool allowPublicTraffic = true;
  bool exposeLocalhostPorts = true;
  std::string maskRequestHost;
  std::vector<std::uint16_t> httpsPorts;
};
BOOST_DESCRIBE_STRUCT(InboundOptions, (),
                      (allowPublicTraffic, exposeLocalhostPorts, maskRequestHost, httpsPorts))

struct AutoResume {
  bool enabled = false;
};
BOOST_DESCRIBE_STRUCT(AutoResume, (), (enabled))

struct SizeAndRetention {
  std::optional<std::int64_t> cpuCount;
  std::optional<std::int64_t> memoryMB;
  std::optional<std::uint32_t> pausedRetentionSeconds;
};
BOOST_DESCRIBE_STRUCT(SizeAndRetention, (), (cpuCount, memoryMB, pausedRetentionSeconds))

struct NamedMount {
  std::string name;
  std::string path;
};
BOOST_DESCRIBE_STRUCT(NamedMount, (), (name, path))

struct NewSandboxBody {
  std::string templateID;
  std::map<std::string, std::string> metadata;
  model::Environment envVars;
  bool autoPause = false;
  bool autoPauseMemory = true;
  AutoResume autoResume;
  InboundOptions network;
  std::vector<NamedMount> volumeMounts;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(NewSandboxBody, (),
                      (templateID, metadata, envVars, autoPause, autoPauseMemory, autoResume, network,
                       volumeMounts))

model::IngressPolicy ingress_of(InboundOptions options) {
  const std::string& mask = options.maskRequestHost;
  if (mask.size() > 255 || !sys::is_word(boost::erase_all_copy(mask, model::kPortVariable), "-_.:[]"))
    throw Error(ErrorKind::invalid, "`maskRequestHost` must be a host, perhaps with a port or ${{PORT}}");
  const auto is_unfit = [](std::uint16_t port) { return port == 0 || port == model::kEnvdPort; };
  if (options.httpsPorts.size() > kMaxTlsPorts || std::ranges::any_of(options.httpsPorts, is_unfit))
    throw Error(ErrorKind::invalid, "`httpsPorts` may have {} ports, and neither 0 nor {}", kMaxTlsPorts,
                model::kEnvdPort);
  return {options.allowPublicTraffic, mask, std::move(options.httpsPorts), !options.exposeLocalhostPorts};
}

model::IdlePolicy idle_policy_of(const NewSandboxBody& body, std::int64_t timeout_ms) {
  if (!body.autoPauseMemory && (!body.autoPause || body.autoResume.enabled))
    throw Error(ErrorKind::invalid,
                "`autoPauseMemory` can be off only with `autoPause` on and `autoResume` off");
  const auto action = body.autoPause ? model::IdleAction::suspend : model::IdleAction::remove;
  return {.wake_on_access = body.autoResume.enabled,
          .stages = {},
          .lease = model::Lease{timeout_ms, action, body.autoPauseMemory}};
}

// A template comes first, so that the usual create asks the store nothing.
Task<> choose_origin(const Call& call, const std::string& name, model::SandboxRequest& request) {
  std::exception_ptr no_template;
  try {
    request.template_ref = co_await template_ref_of(call, name);
    call.services.templates.choose(call.tenant, request.template_ref);
    co_return;
  } catch (const Error& error) {
    no_template = std::make_exception_ptr(Error(ErrorKind::not_found, "{}", error.what()));
  }
  const std::optional<model::Snapshot> snapshot = co_await find_snapshot_named(call, name);
  if (!snapshot) std::rethrow_exception(no_template);
  request.template_ref = snapshot->template_ref;
  request.snapshot_id = snapshot->id;
  call.note("snapshot_id", snapshot->id);
}

}  // namespace

model::Resources resources_in(const json::object& body) {
  const auto options = sys::from_json<SizeAndRetention>(body);
  return {.vcpu = options.cpuCount, .memory_mib = options.memoryMB};
}

std::optional<std::int64_t> retention_ms_in(const json::object& body) {
  const std::optional<std::uint32_t> seconds = sys::from_json<SizeAndRetention>(body).pausedRetentionSeconds;
  if (seconds == 0U)
    throw Error(ErrorKind::invalid, "`pausedRetentionSeconds` must be positive, or null for ever");
  return seconds ? std::optional(*seconds * 1000L) : std::nullopt;
}

std::int64_t timeout_ms_in(const json::object& body, std::int64_t usual_seconds, std::int64_t least_seconds) {
  std::int64_t seconds = usual_seconds;
  if (const json::value* given = body.if_contains("timeout"); given != nullptr && !given->is_null())
    sys::read_json(*given, seconds, "timeout");
  if (seconds < least_seconds || seconds > UINT32_MAX)
    throw Error(ErrorKind::invalid, "`timeout` must be from {} to {} seconds", least_seconds, UINT32_MAX);
  return std::max<std::int64_t>(seconds * 1000, 1);
}

Task<model::SandboxRequest> parse_new_sandbox(const Call& call, const json::object& body,
                                              std::int64_t usual_timeout_seconds) {
  auto options = sys::from_json<NewSandboxBody>(body);
  if (options.templateID.empty()) sys::throw_wrong_shape("templateID", "a template's name");
  model::SandboxRequest request{.env = std::move(options.envVars),
                                .resources = resources_in(body),
                                .network = parse_new_egress(body),
                                .idle = idle_policy_of(options, timeout_ms_in(body, usual_timeout_seconds)),
                                .ingress = ingress_of(std::move(options.network)),
                                .id_variable = "E2B_SANDBOX_ID",
                                .token_holders = {call.caller.key_id}};
  request.idle.retention_ms = retention_ms_in(body);
  for (const auto& [key, value] : options.metadata) request.metadata.emplace(key, value);
  for (const NamedMount& mount : options.volumeMounts) request.mounts.push_back({mount.name, mount.path});
  co_await choose_origin(call, options.templateID, request);
  request.env["E2B_SANDBOX"] = "true";
  request.env["E2B_TEMPLATE_ID"] = model::template_name_in(request.template_ref);
  co_return request;
}

}  // namespace paddock::api::e2b
