#include "api/guest_files.h"
#include "api/native/errors.h"
#include "api/native/guest_routes.h"
#include "api/native/session_routes.h"
#include "api/native/views.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

using model::FileVerb;

constexpr std::size_t kMaxPathBytes = 4096;
constexpr std::size_t kMaxInlineBytes = 16 * kMiB;
constexpr std::size_t kMaxWriteBody = 23'134'210;
constexpr std::size_t kMaxBatchBody = 6'553'600;
constexpr std::size_t kMaxBatchBytes = 3 * kMiB;
constexpr std::size_t kMaxBatchEntries = 256;

struct BatchEntry {
  std::optional<std::string> path;
  std::optional<std::string> data_base64;
  bool append = false;
};
BOOST_DESCRIBE_STRUCT(BatchEntry, (), (path, data_base64, append))

// Each verb reads only its own.
struct FileBody {
  std::optional<std::string> path;
  std::optional<std::string> user;
  std::optional<std::string> old_path;
  std::optional<std::string> new_path;
  std::optional<std::string> data_base64;
  std::optional<std::vector<BatchEntry>> entries;
  std::uint32_t depth = 1;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
  std::optional<bool> parents;
  bool follow = false;
  bool append = false;
  bool recursive = false;
};
BOOST_DESCRIBE_STRUCT(FileBody, (),
                      (path, user, old_path, new_path, data_base64, entries, depth, offset, length, parents,
                       follow, append, recursive))

Task<FileBody> read_file_body(const Call& call, std::size_t limit = kMaxBody) {
  const std::string sandbox_id = call.sandbox_id();
  call.services.roster.find(call.tenant, sandbox_id);
  if (!call.request.headers.lists("content-type", "application/json"))
    throw Error(ErrorKind::wrong_media_type, "the body needs `Content-Type: application/json`");
  const std::string text = co_await call.request.read_body(limit);
  auto body = sys::decode<FileBody>(text);
  if (body.path || body.old_path) call.note("path", body.path ? *body.path : *body.old_path);
  if (body.new_path) call.note("new_path", *body.new_path);
  co_return body;
}

// It stays in memory for as long as the guest takes.
control::Throttle::Ticket hold_body(const Call& call, std::uint64_t limit) {
  return call.services.tenants.throttle_of(call.tenant)
      .hold_bytes(std::min<std::uint64_t>(call.request.length.value_or(limit), limit));
}

Error invalid_field(const char* field, std::string_view wanted) {
  return Error(ErrorKind::invalid, "`{}` must be {}", field, wanted).with("field", field);
}

std::string decoded(const std::optional<std::string>& base64) {
  if (!base64) sys::throw_wrong_shape("data_base64", "a string");
  std::optional<std::string> data = sys::decode_base64(*base64);
  if (!data) throw invalid_field("data_base64", "base64");
  if (data->size() > kMaxInlineBytes)
    throw invalid_field("data_base64", "at most 16 MiB (PUT files/content takes any size)");
  return std::move(*data);
}

void make_repeatable(const Call& call, model::FileRequest& request, std::string_view data = "") {
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(request) + sys::sha256_hex(data));
  // Digests, since the guest is not to learn the client's keys. A fork's children have keys of their own.
  const std::string scoped = fmt::format("{}\n{}\n{}", call.sandbox_id(), key.scope, key.key);
  request.once = {call.services.vault.digest(scoped), key.fingerprint};
}

Task<model::FileResult> work_on(const Call& call, model::FileRequest request, model::ByteSource input = {}) {
  const std::shared_ptr<control::Visit> visit = co_await visit_for_files(call);
  try {
    co_return co_await visit->guest().work_on_files(std::move(request), std::move(input));
  } catch (const Error& error) {
    throw about_path(error);
  }
}

Task<std::string> take_piece(std::string_view& rest) {
  const std::string piece(rest.substr(0, 256 * kKiB));
  rest.remove_prefix(piece.size());
  co_return piece;
}

Task<model::FileResult> write_inline(const Call& call, model::FileRequest request, std::string data) {
  make_repeatable(call, request, data);
  std::string_view rest = data;
  model::ByteSource input = [&rest] { return take_piece(rest); };
  co_return co_await work_on(call, std::move(request), std::move(input));
}

Task<http::Response> change_file(const Call& call, model::FileRequest request) {
  make_repeatable(call, request);
  co_await work_on(call, std::move(request));
  co_return ok_response();
}

Task<http::Response> download(const Call& call, model::FileRequest request) {
  const std::shared_ptr<control::Visit> visit = co_await visit_for_files(call);
  const auto reading = std::make_shared<model::FileReading>();
  try {
    *reading = co_await visit->guest().read_files(request);
  } catch (const Error& error) {
    throw about_path(error);
  }
  http::Response response =
      bytes_response(request.verb == FileVerb::pack ? "application/x-tar" : "application/octet-stream");
  response.headers.add("x-file-mode", fmt::format("{:o}", reading->info.mode));
  stream_content(response, visit, reading, request.length);
  co_return response;
}

std::optional<std::uint64_t> query_size(const Call& call, const char* name) {
  const std::optional<std::string> text = call.query(name);
  const auto number = sys::parse_number<std::int64_t>(text.value_or("0"));
  if (!number || *number < 0) throw invalid_field(name, "a number of bytes");
  return text ? std::optional(static_cast<std::uint64_t>(*number)) : std::nullopt;
}

model::FileRequest request_in_query(const Call& call, FileVerb verb) {
  model::FileRequest request{.verb = verb,
                             .path = checked_path(call.query("path").value_or(""), "path"),
                             .user = call.query("user"),
                             .offset = query_size(call, "offset").value_or(0),
                             .length = query_size(call, "length"),
                             .append = call.query_flag("append").value_or(false),
                             .parents = call.query_flag("parents").value_or(true)};
  if (request.user && !sys::is_utf8(*request.user)) throw invalid_field("user", "text");
  if (const auto mode = call.query("mode")) {
    if (mode->empty() || mode->size() > 4 || mode->find_first_not_of("01234567") != std::string::npos)
      throw invalid_field("mode", "octal, such as 755");
    request.mode = std::stoul(*mode, nullptr, 8);
  }
  return request;
}

Task<http::Response> upload(const Call& call, FileVerb verb) {
  const model::FileResult result =
      co_await work_on(call, request_in_query(call, verb), call.request.read_some);
  co_return json_response(
      200, json::object{{"bytes_written", result.bytes.value_or(0)}, {"files_written", result.files}});
}

json::object file_view(const model::FileInfo& info) {
  json::object object = sys::to_json(info).as_object();
  object.erase("details");
  object["name"] = name_in(info.path);
  object["modified_at"] = time_view(info.modified_at);
  return object;
}

}  // namespace

std::string checked_path(const std::optional<std::string>& path, const char* field) {
  if (!path) sys::throw_wrong_shape(field, "a string");
  if (path->empty() || path->size() > kMaxPathBytes || path->find('\0') != std::string::npos ||
      !sys::is_utf8(*path))
    throw invalid_field(field, "1 to 4096 bytes of UTF-8, with no NUL");
  return *path;
}

Task<std::shared_ptr<control::Visit>> visit_for_files(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  co_return co_await call.services.guests.visit(call.tenant, sandbox_id, control::Use::access,
                                                control::Visit::Kind::working);
}

Error about_path(const Error& error) {
  if (error.detail("reason") != "no_such_path") return error;
  return Error(error.kind(), "{}", error.what()).with("resource", "path");
}

Task<http::Response> stat_file(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  model::FileRequest request{.verb = FileVerb::stat,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .follow = body.follow};
  const model::FileResult result = co_await work_on(call, std::move(request));
  co_return json_response(200, json::object{{"entry", file_view(result.entries.at(0))}});
}

Task<http::Response> list_files(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  if (body.depth == 0) throw invalid_field("depth", "at least 1");
  model::FileRequest request{.verb = FileVerb::list,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .depth = body.depth};
  const model::FileResult result = co_await work_on(call, std::move(request));
  json::object answer;
  json::array& entries = answer["entries"].emplace_array();
  for (const model::FileInfo& entry : result.entries) entries.push_back(file_view(entry));
  co_return json_response(200, answer);
}

Task<http::Response> read_file(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  if (!body.length) sys::throw_wrong_shape("length", "a number of bytes");
  if (*body.length == 0 || *body.length > kMaxInlineBytes)
    throw invalid_field("length", "from 1 byte to 16 MiB (GET files/content gives any size)");
  if (body.offset > INT64_MAX - kMaxInlineBytes) throw invalid_field("offset", "a place in a file");
  model::FileRequest request{.verb = FileVerb::read,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .offset = body.offset,
                             .length = body.length};
  co_return co_await download(call, std::move(request));
}

Task<http::Response> write_file(const Call& call) {
  const control::Throttle::Ticket room = hold_body(call, kMaxWriteBody);
  const FileBody body = co_await read_file_body(call, kMaxWriteBody);
  model::FileRequest request{.verb = FileVerb::write,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .append = body.append,
                             .parents = body.parents.value_or(false)};
  const model::FileResult result = co_await write_inline(call, std::move(request), decoded(body.data_base64));
  co_return json_response(200, json::object{{"bytes_written", result.bytes.value_or(0)}});
}

Task<http::Response> write_file_batch(const Call& call) {
  const control::Throttle::Ticket room = hold_body(call, kMaxBatchBody);
  const FileBody body = co_await read_file_body(call, kMaxBatchBody);
  if (!body.entries) sys::throw_wrong_shape("entries", "an array");
  if (body.entries->size() > kMaxBatchEntries)
    throw invalid_field("entries", "at most 256 (PUT files/tree takes any number)");
  model::FileRequest request{
      .verb = FileVerb::write, .user = body.user, .parents = body.parents.value_or(false)};
  std::string all;
  std::size_t path_bytes = 0;
  for (const BatchEntry& entry : *body.entries) {
    const std::string data = decoded(entry.data_base64);
    request.batch.push_back({checked_path(entry.path, "path"), data.size(), entry.append});
    all += data;
    path_bytes += request.batch.back().path.size();
    if (all.size() + path_bytes > kMaxBatchBytes) throw invalid_field("entries", "at most 3 MiB in all");
    if (entry.append && request.parents) throw invalid_field("parents", "false when an entry appends");
  }
  const model::FileResult result = co_await write_inline(call, std::move(request), std::move(all));
  co_return json_response(200, json::object{{"files_written", result.files}});
}

Task<http::Response> make_directory(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  model::FileRequest request{.verb = FileVerb::mkdir,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .parents = body.parents.value_or(true)};
  co_return co_await change_file(call, std::move(request));
}

Task<http::Response> remove_file(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  model::FileRequest request{.verb = FileVerb::remove,
                             .path = checked_path(body.path, "path"),
                             .user = body.user,
                             .recursive = body.recursive};
  co_return co_await change_file(call, std::move(request));
}

Task<http::Response> rename_file(const Call& call) {
  const FileBody body = co_await read_file_body(call);
  model::FileRequest request{.verb = FileVerb::rename,
                             .path = checked_path(body.old_path, "old_path"),
                             .user = body.user,
                             .new_path = checked_path(body.new_path, "new_path")};
  co_return co_await change_file(call, std::move(request));
}

Task<http::Response> download_file(const Call& call) {
  return download(call, request_in_query(call, FileVerb::read));
}

Task<http::Response> download_tree(const Call& call) {
  model::FileRequest request = request_in_query(call, FileVerb::pack);
  request.length.reset();
  return download(call, std::move(request));
}

Task<http::Response> upload_file(const Call& call) { return upload(call, FileVerb::write); }

Task<http::Response> upload_tree(const Call& call) { return upload(call, FileVerb::unpack); }

}  // namespace paddock::api::native
