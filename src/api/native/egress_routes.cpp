#include "api/native/errors.h"
#include "api/native/network_policy.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "model/limits.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

constexpr std::int64_t kMaxLogPage = 1000;
constexpr Duration kLongestLogWait = 1min;

std::int64_t number_in_query(const Call& call, const char* name, std::int64_t usual) {
  const auto given = call.request.query.find(name);
  if (given == call.request.query.end()) return usual;
  const auto number = sys::parse_number<std::int64_t>(given->second);
  if (!number || *number < 0)
    throw Error(ErrorKind::invalid, "`{}` must be a whole number, not below 0", name);
  return *number;
}

Task<http::Response> answer_with_log(const Call& call, std::optional<std::string> sandbox_id) {
  const auto& parameters = call.request.query;
  store::EgressQuery query{
      .tenant = call.tenant,
      .sandbox_id = std::move(sandbox_id),
      .after = number_in_query(call, "after", 0),
      .limit = std::clamp<std::int64_t>(number_in_query(call, "limit", 100), 1, kMaxLogPage)};
  if (const auto verdict = parameters.find("verdict"); verdict != parameters.end()) {
    if (!boost::describe::enum_from_string(verdict->second.c_str(), query.verdict.emplace()))
      throw Error(ErrorKind::invalid, "`verdict` must be allow, deny, error or dropped");
  }
  Duration patience{};
  if (const auto wait = parameters.find("wait"); wait != parameters.end()) {
    const auto asked = model::parse_duration(wait->second);
    if (!asked || *asked > kLongestLogWait)
      throw Error(ErrorKind::invalid, "`wait` must be a duration of up to 1m");
    patience = *asked;
  }
  const std::vector<model::EgressEntry> entries =
      co_await call.services.egress_log.read(query, after(patience));
  // A deleted sandbox may have a log, but an empty one is more likely a mistyped id.
  if (entries.empty() && call.parameters.contains("sandbox_id") && query.after == 0) {
    const store::EgressQuery any{.tenant = call.tenant, .sandbox_id = query.sandbox_id, .limit = 1};
    const std::vector<model::EgressEntry> first = co_await call.services.store.list_egress(any);
    if (first.empty()) co_await call.services.sandboxes.get(call.tenant, *query.sandbox_id);
  }
  json::array data;
  for (const model::EgressEntry& entry : entries) data.push_back(view(entry));
  json::object page{{"next_after", entries.empty() ? query.after : entries.back().seq}};
  page["data"] = std::move(data);
  co_return json_response(200, page);
}

}  // namespace

Task<http::Response> get_network_policy(const Call& call) {
  const std::string id = call.sandbox_id();
  const model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, id);
  http::Response response = json_response(200, view(sandbox.request.network));
  response.headers.add("etag", fmt::format("\"{}\"", control::revision_of(sandbox.request.network)));
  co_return response;
}

Task<http::Response> get_sandbox_egress_log(const Call& call) {
  return answer_with_log(call, call.sandbox_id());
}

Task<http::Response> get_egress_log(const Call& call) {
  return answer_with_log(call, call.query("sandbox_id"));
}

Task<http::Response> list_egress_profiles(const Call& call) {
  co_return json_response(200, json::object{{"profiles", sys::to_json(call.services.settings.profiles)}});
}

}  // namespace paddock::api::native
