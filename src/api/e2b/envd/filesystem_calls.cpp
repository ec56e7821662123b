#include <sys/stat.h>

#include "api/e2b/envd/envd.h"
#include "api/guest_files.h"
#include "sys/ids.h"

namespace paddock::api::e2b {
namespace {

using model::FileEventKind;
using model::FileType;
using model::FileVerb;

// A watcher's id says whether its events come with entries, so the server keeps nothing of it.
constexpr std::string_view kWithEntries = "entries-";
constexpr std::size_t kEventBytesAtOnce = 64 * kKiB;
constexpr std::size_t kMaxEntryBytes = 8 * kMiB;  // In one answer. Later events go without, as they may.

// NOLINTBEGIN(readability-identifier-naming)
// Each call reads only its own.
struct FileCallBody {
  std::string path;
  std::string source;
  std::string destination;
  std::uint32_t depth = 1;
  bool recursive = false;
  bool includeEntry = false;
  bool allowNetworkMounts = false;
  std::string watcherId;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(FileCallBody, (),
                      (path, source, destination, depth, recursive, includeEntry, allowNetworkMounts,
                       watcherId))

Task<FileCallBody> read_file_call(const Call& call) {
  co_return sys::from_json<FileCallBody>(co_await read_message(call.request));
}

// As Go prints a mode.
std::string permissions_of(const model::FileInfo& info) {
  std::string text;
  if (info.file_type == FileType::directory) text += 'd';
  if (info.file_type == FileType::symlink) text += 'L';
  for (const auto& [bit, letter] :
       {std::pair(S_ISUID, 'u'), std::pair(S_ISGID, 'g'), std::pair(S_ISVTX, 't')}) {
    if ((info.mode & bit) != 0) text += letter;
  }
  if (text.empty()) text = "-";
  for (unsigned bit = 0; bit < 9; ++bit) text += (info.mode & (0400U >> bit)) != 0 ? "rwx"[bit % 3] : '-';
  return text;
}

json::object entry_of(const model::FileInfo& info) {
  const model::FileDetails details = info.details.value_or(model::FileDetails());
  const bool is_link = info.file_type == FileType::symlink;
  const FileType type = is_link ? details.final_type : info.file_type;
  json::object entry{{"name", name_in(info.path)},
                     {"path", info.path},
                     {"size", std::to_string(std::min<std::uint64_t>(info.size_bytes, INT64_MAX))},
                     {"mode", (is_link ? details.final_mode : info.mode) & 0777},
                     {"permissions", permissions_of(info)},
                     {"owner", details.owner},
                     {"group", details.group},
                     {"modifiedTime", sys::to_rfc3339(info.modified_at)}};
  if (type == FileType::file) entry["type"] = "FILE_TYPE_FILE";
  if (type == FileType::directory) entry["type"] = "FILE_TYPE_DIRECTORY";
  if (is_link) {
    entry.emplace("type", "FILE_TYPE_SYMLINK");
    entry["isSymlink"] = true;
    entry["symlinkTarget"] = details.final_path.value_or(info.symlink_target.value_or(""));
  }
  json::object metadata;
  for (const auto& [name, value] : details.attributes) {
    if (name.starts_with(kMetadataPrefix)) metadata[name.substr(kMetadataPrefix.size())] = value;
  }
  if (!metadata.empty()) entry["metadata"] = std::move(metadata);
  return entry;
}

Task<model::FileResult> work_on(const Call& call, model::FileRequest request) {
  const std::shared_ptr<control::Visit> visit = co_await visit_guest(call, control::Use::access);
  co_return co_await visit->guest().work_on_files(std::move(request), nullptr);
}

http::Response entry_response(const model::FileResult& result) {
  if (result.entries.empty()) throw Error(ErrorKind::protocol, "the guest did not describe the file");
  return json_response(200, json::object{{"entry", entry_of(result.entries[0])}});
}

Task<http::Response> stat_path(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  co_return entry_response(co_await work_on(call, file_request(call, FileVerb::stat, body.path)));
}

Task<http::Response> make_dir(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  call.note("path", body.path);
  model::FileResult result;
  try {
    result = co_await work_on(call, file_request(call, FileVerb::mkdir, body.path));
  } catch (const Error& error) {
    if (error.detail("reason") != "already_exists") throw;
    throw Error(ErrorKind::invalid, "{} is there, and is no directory", sys::quote(body.path));
  }
  if (result.files == 0)
    throw Error(ErrorKind::conflict, "{} already exists", sys::quote(body.path))
        .with("connect", "already_exists");
  co_return entry_response(result);
}

Task<http::Response> move_path(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  if (body.source.empty() || body.destination.empty())
    throw Error(ErrorKind::invalid, "this needs a `source` and a `destination`");
  call.note("path", body.source);
  model::FileRequest request = file_request(call, FileVerb::rename, body.source);
  request.new_path = guest_path(body.destination);
  co_return entry_response(co_await work_on(call, std::move(request)));
}

Task<http::Response> remove_path(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  // E2B would remove the whole working folder.
  if (body.path.empty()) throw Error(ErrorKind::invalid, "this needs a `path`");
  call.note("path", body.path);
  co_await work_on(call, file_request(call, FileVerb::remove, body.path));
  co_return empty_message();
}

Task<http::Response> list_dir(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  model::FileRequest request = file_request(call, FileVerb::list, body.path);
  request.depth = std::max(body.depth, 1U);
  const model::FileResult result = co_await work_on(call, std::move(request));
  json::array entries;
  for (const model::FileInfo& info : result.entries) entries.push_back(entry_of(info));
  co_return json_response(200, json::object{{"entries", std::move(entries)}});
}

// With its whole path.
Task<model::WatchRequest> watch_request_of(const Call& call, const FileCallBody& body) {
  model::FileRequest request = file_request(call, FileVerb::stat, body.path);
  request.follow = true;
  request.detailed = false;
  const model::FileResult found = co_await work_on(call, request);
  const model::FileInfo& folder = found.entries.at(0);
  if (folder.file_type != FileType::directory)
    throw Error(ErrorKind::invalid, "{} is not a directory", sys::quote(body.path));
  co_return model::WatchRequest{folder.path, body.recursive, request.user, true, !body.allowNetworkMounts};
}

// `event` is relative to `root`.
Task<json::object> describe_event(model::Guest& guest, std::string root, model::FileEvent event,
                                  bool with_entry) {
  constexpr std::array kTypes{"CREATE", "WRITE", "REMOVE", "RENAME", "CHMOD"};
  if (event.kind == FileEventKind::unknown)
    throw Error(ErrorKind::rate_limited,
                "files changed faster than they could be reported, and events were lost");
  json::object object{
      {"name", event.path.empty() ? "." : event.path},
      {"type", fmt::format("EVENT_TYPE_{}", kTypes.at(static_cast<std::size_t>(event.kind)))}};
  if (!with_entry || event.kind == FileEventKind::removed || event.kind == FileEventKind::renamed)
    co_return object;
  const model::FileRequest request{.path = root + "/" + event.path, .user = "root", .detailed = true};
  try {
    const model::FileResult found = co_await guest.work_on_files(request, nullptr);
    object["entry"] = entry_of(found.entries.at(0));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found && error.kind() != ErrorKind::invalid)
      throw;  // It has gone again.
  }
  co_return object;
}

Task<> relay_file_events(model::Guest& guest, model::FileWatch& watch, std::string root, bool with_entries,
                         StreamClock clock, const http::BodyWriter& write) {
  for (;;) {
    std::vector<model::FileEvent> events = co_await watch.next(clock.next_wake());
    std::string frames = events.empty() ? message_frame(R"({"keepalive":{}})") : "";
    for (model::FileEvent& event : events) {
      event.path.erase(0, event.path.find_first_not_of('/', root.size()));
      json::object described = co_await describe_event(guest, root, std::move(event), with_entries);
      frames += message_frame(json::serialize(json::object{{"filesystem", std::move(described)}}));
      if (frames.size() < kEventBytesAtOnce) continue;
      co_await write(frames);
      frames.clear();
    }
    co_await write(frames);
  }
}

Task<http::Response> watch_dir(const Call& call) {
  const StreamClock clock(call.request, true);
  const FileCallBody body = co_await read_file_call(call);
  const model::WatchRequest request = co_await watch_request_of(call, body);
  const std::shared_ptr<control::Visit> visit =
      co_await visit_guest(call, control::Use::access, control::Visit::Kind::waiting);
  const std::shared_ptr<model::FileWatch> watch = co_await visit->guest().watch(request);
  http::Response response = stream_response(message_frame(R"({"start":{}})"));
  response.stream = [visit, watch, clock, root = request.path,
                     with_entries = body.includeEntry](const http::BodyWriter& write) {
    return finish_stream(relay_file_events(visit->guest(), *watch, root, with_entries, clock, write), write);
  };
  co_return response;
}

Task<http::Response> create_watcher(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  model::KeptWatchRequest request{
      model::KeptWatchVerb::open,
      fmt::format("{}{}", body.includeEntry ? kWithEntries : "", sys::random_hex(12))};
  request.watch = co_await watch_request_of(call, body);
  const std::shared_ptr<model::Guest> guest = co_await reach_guest(call);
  co_await guest->use_kept_watch(request);
  co_return json_response(200, json::object{{"watcherId", request.id}});
}

template <model::KeptWatchVerb Verb>
Task<http::Response> use_watcher(const Call& call) {
  const FileCallBody body = co_await read_file_call(call);
  const model::KeptWatchRequest request{Verb, body.watcherId.substr(0, kKiB)};
  const std::shared_ptr<model::Guest> guest = co_await reach_guest(call);
  const model::KeptEvents kept = co_await guest->use_kept_watch(request);
  json::array events;
  std::size_t bytes = 0;
  for (const model::FileEvent& event : kept.events) {
    const bool with_entry = request.id.starts_with(kWithEntries) && bytes < kMaxEntryBytes;
    events.push_back(co_await describe_event(*guest, kept.root, event, with_entry));
    if (with_entry) bytes += json::serialize(events.back()).size();
  }
  co_return events.empty() ? empty_message()
                           : json_response(200, json::object{{"events", std::move(events)}});
}

}  // namespace

std::span<const Route> filesystem_calls() {
  static constexpr auto kRoutes = std::to_array<Route>({
      envd_route("/filesystem.Filesystem/Stat", stat_path),
      envd_route("/filesystem.Filesystem/MakeDir", make_dir),
      envd_route("/filesystem.Filesystem/Move", move_path),
      envd_route("/filesystem.Filesystem/Remove", remove_path),
      envd_route("/filesystem.Filesystem/ListDir", list_dir),
      envd_route("/filesystem.Filesystem/WatchDir", watch_dir),
      envd_route("/filesystem.Filesystem/CreateWatcher", create_watcher),
      envd_route("/filesystem.Filesystem/GetWatcherEvents", use_watcher<model::KeptWatchVerb::take>),
      envd_route("/filesystem.Filesystem/RemoveWatcher", use_watcher<model::KeptWatchVerb::close>),
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
