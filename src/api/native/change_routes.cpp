#include "api/native/errors.h"
#include "api/native/guest_routes.h"
#include "api/native/session_routes.h"
#include "api/native/views.h"
#include "sys/text.h"

// The guest's record of which files have changed.
namespace paddock::api::native {
namespace {

constexpr std::size_t kMaxRoots = 16;
constexpr std::size_t kMaxGlobs = 128;

struct ChangesBody {
  std::optional<std::string> user;
  bool enabled = true;
  std::vector<std::string> roots;
  std::vector<std::string> include_globs;
  std::vector<std::string> exclude_globs;
  bool use_default_excludes = true;
  std::optional<std::uint32_t> window_seconds;
  std::optional<std::string> since;
  std::optional<std::string> cursor;
};
BOOST_DESCRIBE_STRUCT(ChangesBody, (),
                      (user, enabled, roots, include_globs, exclude_globs, use_default_excludes,
                       window_seconds, since, cursor))

Task<json::object> track(const Call& call, model::ChangeRequest request) {
  if (request.verb != model::ChangeVerb::report)
    call.idempotency_key("");  // SPACE wants one, and keeps none.
  const std::shared_ptr<control::Visit> visit = co_await visit_for_files(call);
  model::ChangeReport report;
  try {
    report = co_await visit->guest().track_changes(request);
  } catch (const Error& error) {
    throw about_path(error);
  }
  json::object answer{{"monitoring_enabled", report.observed_since.has_value()},
                      {"observed_since", time_view(report.observed_since)}};
  if (request.verb != model::ChangeVerb::report) co_return answer;
  answer["retained_since"] = time_view(report.retained_since);
  answer["cursor"] = report.observed_since ? json::value(std::to_string(report.cursor)) : json::value();
  answer["overflowed"] = report.overflowed;
  json::array& files = answer["files"].emplace_array();
  for (const model::ChangedFile& file : report.files) {
    files.push_back(sys::to_json(file));
    files.back().as_object()["last_modified_at"] = time_view(file.last_modified_at);
  }
  co_return answer;
}

}  // namespace

Task<http::Response> enable_file_changes(const Call& call) {
  const auto body = sys::from_json<ChangesBody>(co_await optional_json_body(call));
  if (!body.enabled) throw Error(ErrorKind::invalid, "`enabled` must be true").with("field", "enabled");
  if (body.roots.size() > kMaxRoots || body.include_globs.size() + body.exclude_globs.size() > kMaxGlobs)
    throw Error(ErrorKind::invalid, "there may be {} roots and {} globs", kMaxRoots, kMaxGlobs);
  for (const std::string& root : body.roots) checked_path(root, "roots");
  for (const std::string& glob : body.include_globs) checked_path(glob, "include_globs");
  for (const std::string& glob : body.exclude_globs) checked_path(glob, "exclude_globs");
  model::ChangeRequest request{model::ChangeVerb::enable, body.user,          body.roots,
                               body.include_globs,        body.exclude_globs, body.use_default_excludes};
  co_return json_response(200, co_await track(call, std::move(request)));
}

Task<http::Response> disable_file_changes(const Call& call) {
  model::ChangeRequest request{.verb = model::ChangeVerb::disable};
  co_return json_response(200, co_await track(call, std::move(request)));
}

Task<http::Response> list_modified_files(const Call& call) {
  const auto body = sys::from_json<ChangesBody>(co_await optional_json_body(call));
  if ((body.window_seconds && body.since) || (body.cursor && (body.window_seconds || body.since)))
    throw Error(ErrorKind::invalid, "give only one of `window_seconds`, `since` and `cursor`");
  model::ChangeRequest request{.verb = model::ChangeVerb::report, .user = body.user};
  if (body.window_seconds) request.since = sys::now() - *body.window_seconds * 1s;
  if (body.since) request.since = sys::parse_rfc3339(*body.since);
  if (body.since && !request.since)
    throw Error(ErrorKind::invalid, "`since` must be a time in RFC 3339's form").with("field", "since");
  const auto cursor = sys::parse_number<std::uint64_t>(body.cursor.value_or("0"));
  if (!cursor)
    throw Error(ErrorKind::invalid, "`cursor` did not come from this route").with("field", "cursor");
  request.cursor = *cursor;
  co_return json_response(200, co_await track(call, std::move(request)));
}

}  // namespace paddock::api::native
