#include "api/e2b/routes.h"
#include "api/e2b/volume_token.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

using VolumeVisit = std::shared_ptr<model::VolumeFiles>;

json::object volume_entry_view(const model::VolumeEntry& entry) {
  const model::FileInfo& info = entry.info;
  json::object view{
      {"name", info.path == "/" ? "/" : info.path.substr(info.path.rfind('/') + 1)},
      {"type", info.file_type == model::FileType::other ? "unknown" : sys::name_of(info.file_type)},
      {"path", info.path},
      {"size", info.size_bytes},
      {"mode", info.mode},
      {"uid", info.owner_uid},
      {"gid", info.owner_gid},
      {"atime", sys::to_rfc3339(entry.accessed_at)},
      {"mtime", sys::to_rfc3339(info.modified_at)},
      {"ctime", sys::to_rfc3339(entry.changed_at)}};
  if (info.symlink_target) view["target"] = *info.symlink_target;
  return view;
}

Task<VolumeVisit> visit_volume(const Call& call) {
  call.caller.require(model::Role::member);  // A viewer reads records, and no files.
  const bool only_reads = call.request.method == "GET" || call.request.method == "HEAD";
  return call.services.volumes.visit(call.tenant, volume_in_path(call), only_reads);
}

std::string path_in_volume(const Call& call) { return call.query("path").value_or(""); }

model::NewVolumeEntry new_volume_entry(const Call& call) {
  const auto number = [&](const char* name) -> std::optional<std::uint32_t> {
    const std::optional<std::int64_t> value = query_number(call, name);
    if (!value) return std::nullopt;
    return static_cast<std::uint32_t>(std::min<std::int64_t>(*value, UINT32_MAX));  // Which is refused.
  };
  return {path_in_volume(call),
          {number("uid"), number("gid"), number("mode")},
          call.query_flag("force").value_or(false)};
}

Task<> write_volume_bytes(model::ByteSource content, const http::BodyWriter& write) {
  for (std::string piece = co_await content(); !piece.empty(); piece = co_await content())
    co_await write(piece);
}

Task<http::Response> download_from_volume(const Call& call) {
  const VolumeVisit files = co_await visit_volume(call);
  const model::VolumeReading reading = co_await files->read(path_in_volume(call));
  http::Response response{.length = reading.length};
  response.headers.add("content-type", "application/octet-stream");
  response.headers.add("x-content-type-options", "nosniff");
  response.stream = [files, reading](const http::BodyWriter& write) {
    return write_volume_bytes(reading.content, write);
  };
  co_return response;
}

Task<http::Response> upload_to_volume(const Call& call) {
  const model::NewVolumeEntry file = new_volume_entry(call);
  const VolumeVisit files = co_await visit_volume(call);
  co_return json_response(201, volume_entry_view(co_await files->write(file, call.request.read_some)));
}

Task<> write_volume_entries(model::EntrySource source, const http::BodyWriter& write) {
  for (const char* separator = "";;) {
    const std::vector<model::VolumeEntry> entries = co_await source();
    std::string text = entries.empty() ? "]" : "";
    for (const model::VolumeEntry& entry : entries)
      text.append(std::exchange(separator, ",")).append(json::serialize(volume_entry_view(entry)));
    co_await write(text);
    if (entries.empty()) co_return;
  }
}

Task<http::Response> list_volume_folder(const Call& call) {
  const std::int64_t depth = query_number(call, "depth").value_or(1);
  const VolumeVisit files = co_await visit_volume(call);
  const model::EntrySource source = co_await files->list(path_in_volume(call), depth);
  http::Response response{.body = "["};
  response.headers.add("content-type", "application/json");
  response.stream = [files, source](const http::BodyWriter& write) {
    return write_volume_entries(source, write);
  };
  co_return response;
}

Task<http::Response> make_volume_folder(const Call& call) {
  const model::NewVolumeEntry folder = new_volume_entry(call);
  const VolumeVisit files = co_await visit_volume(call);
  co_return json_response(201, volume_entry_view(co_await files->make_folder(folder)));
}

Task<http::Response> stat_volume_path(const Call& call) {
  const VolumeVisit files = co_await visit_volume(call);
  co_return json_response(200, volume_entry_view(co_await files->stat(path_in_volume(call))));
}

Task<http::Response> change_volume_path(const Call& call) {
  const auto ownership = co_await read_as<model::FileOwnership>(call);
  const VolumeVisit files = co_await visit_volume(call);
  co_return json_response(200, volume_entry_view(co_await files->change(path_in_volume(call), ownership)));
}

Task<http::Response> remove_volume_path(const Call& call) {
  const VolumeVisit files = co_await visit_volume(call);
  co_await files->remove(path_in_volume(call));
  co_return no_content();
}

template <Task<http::Response> (*handle)(const Call&)>
Task<http::Response> with_volume_token(const Call& call) {
  http::Response response = co_await answer_with_grant(call, std::string(call.bearer_token().value_or("")),
                                                       volume_purpose(volume_in_path(call)), handle);
  if (response.status < 400) co_return response;
  // On these routes alone, the code is text.
  json::value error = sys::parse_json(response.body);
  error.at("code") = std::to_string(response.status);
  response.body = json::serialize(error);
  co_return response;
}

}  // namespace

std::span<const Route> volume_content_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/volumecontent/{volume_id}/file", none, with_volume_token<download_from_volume>},
      {"PUT", "/volumecontent/{volume_id}/file", none, with_volume_token<upload_to_volume>},
      {"GET", "/volumecontent/{volume_id}/dir", none, with_volume_token<list_volume_folder>},
      {"POST", "/volumecontent/{volume_id}/dir", none, with_volume_token<make_volume_folder>},
      {"GET", "/volumecontent/{volume_id}/path", none, with_volume_token<stat_volume_path>},
      {"PATCH", "/volumecontent/{volume_id}/path", none, with_volume_token<change_volume_path>},
      {"DELETE", "/volumecontent/{volume_id}/path", none, with_volume_token<remove_volume_path>},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
